apiVersion: v2
name: toolgate
description: A tool gateway for AI agents, as a cluster on your etcd
type: application
version: 0.1.0
appVersion: "0.1.0"
