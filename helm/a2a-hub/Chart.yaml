apiVersion: v2
name: a2a-hub
description: A hub where AI agents of different owners discover each other and exchange tasks
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [a2a, agents]
