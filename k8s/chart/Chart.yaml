apiVersion: v2
name: sparring
description: The accounts, controller, servers and exporter of Sparring in one namespace
version: 0.2.0
