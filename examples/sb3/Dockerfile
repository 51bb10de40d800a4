# From Sparring's checkout: docker build -f examples/sb3/Dockerfile -t REGISTRY/sb3:1 .
# The scripts are not in the image. They reach the pods through the store.
ARG BASE=python:3.11.13-slim-bookworm
FROM ${BASE}
COPY examples/sb3/requirements.txt images/external.txt /opt/
RUN pip install --no-cache-dir -r /opt/requirements.txt -r /opt/external.txt
COPY . /source
RUN pip install --no-cache-dir --no-deps /source
ENV HOME=/tmp USER=sparring
USER 10001
