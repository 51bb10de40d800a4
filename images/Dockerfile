# The image that the pipeline's steps run in. Targets: cpu, cuda, tpu.
# Build it with images/build.

# Any Debian-like image with Python 3.11 or 3.12 and its venv module will do.
ARG BASE=python:3.11.13-slim-bookworm


FROM ${BASE} AS libraries
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/home/sparring \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1
COPY images/cpu.lock /opt/locks/
RUN python3 -m venv /opt/venv \
 && pip install --no-deps -r /opt/locks/cpu.lock \
 && useradd --uid 10001 --gid 0 --no-create-home sparring \
 && install -d -o 10001 -g 0 -m 775 /home/sparring
WORKDIR /home/sparring
CMD ["sparring", "--help"]


# Sparring and the user's packages are installed apart and copied in last, so that a change of code
# leaves the large layers as they are.
FROM libraries AS application
COPY . /source
ARG EXTRAS=""
ARG PACKAGES=""
RUN own=$(find /source/images/packages -mindepth 1 -maxdepth 1 \( -type d -o -name '*.whl' \)) \
 && set -f \
 && PIP_CONSTRAINT=/source/images/build.lock pip install --prefix /application \
    --no-warn-script-location -c /opt/locks/cpu.lock "/source[s3,wandb${EXTRAS:+,$EXTRAS}]" \
    $own $PACKAGES


FROM libraries AS cpu
ENV JAX_PLATFORMS=cpu
COPY --from=application /application /opt/venv
ARG COMMIT=""
ENV SPARRING_COMMIT=$COMMIT
USER 10001


# CUDA's libraries are wheels. Only the driver comes from the node; GKE mounts it at this path.
FROM libraries AS cuda
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Blackwell cards need the cuBLAS of cuda13, which in turn needs a newer driver.
ARG CUDA=cuda
COPY images/${CUDA}.lock /opt/locks/
RUN pip install --no-deps -r /opt/locks/${CUDA}.lock
COPY --from=application /application /opt/venv
ARG COMMIT=""
ENV SPARRING_COMMIT=$COMMIT
USER 10001


FROM libraries AS tpu
COPY images/tpu.lock /opt/locks/
RUN pip install --no-deps -r /opt/locks/tpu.lock
COPY --from=application /application /opt/venv
ARG COMMIT=""
ENV SPARRING_COMMIT=$COMMIT
USER 10001


# What a build without --target makes.
FROM cpu
