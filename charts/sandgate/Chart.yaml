apiVersion: v2
name: sandgate
description: Makes a shared OpenSandbox cluster safe for tenants who do not trust each other
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
