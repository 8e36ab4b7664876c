# The label and host rules, for OPA. sandgate applies all of its rules in the same benchmark.
package system

request := input.request

pod := request.object.spec.template

owner := data.owners[request.namespace]

deny contains "no tenant owns the namespace" if not owner

deny contains "the label names another tenant" if {
	some labelled in [request.object, pod]
	object.get(labelled, ["metadata", "labels", "opensandbox.io/tenant"], "") != owner
}

deny contains field if {
	some field in ["hostPID", "hostIPC", "hostNetwork"]
	pod.spec[field]
}

deny contains "hostPath" if pod.spec.volumes[_].hostPath

deny contains "privileged" if {
	some list in ["containers", "initContainers"]
	pod.spec[list][_].securityContext.privileged
}

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"uid": request.uid,
		"allowed": count(deny) == 0,
		"status": {"message": concat("; ", deny)},
	},
}
