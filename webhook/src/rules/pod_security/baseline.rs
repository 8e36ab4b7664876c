//! The baseline standard of Kubernetes 1.34, less what the policy allows. Host paths are in
//! [`super::volumes`].

use k8s_openapi::api::core::v1::{
    AppArmorProfile, Container, SELinuxOptions, SeccompProfile, SecurityContext,
    WindowsSecurityContextOptions,
};
use sandgate_tenancy::Policy;

use super::violation;
use crate::{
    Violation,
    helper::Helper,
    pod::{Pod, items, text},
    violation::{quoted, step},
};

/// What container runtimes grant by default, less `NET_RAW`.
pub const CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

const SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

const SELINUX_TYPES: [&str; 4] =
    ["container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

const UNCONFINED: &str = "lifts the confinement without `allow_unconfined`; use RuntimeDefault";

pub fn of_pod(Pod { metadata, spec, .. }: &Pod, policy: &Policy) -> Vec<Violation> {
    let mut found = Vec::new();
    let namespaces = [
        ("hostNetwork", spec.host_network),
        ("hostPID", spec.host_pid),
        ("hostIPC", spec.host_ipc),
    ];
    for (field, _) in namespaces.into_iter().filter(|(_, shared)| *shared == Some(true)) {
        found.push(violation(format!("spec.{field}"), "shares a namespace of the host; remove it"));
    }
    for (key, profile) in metadata.annotations.iter().flatten() {
        let confined = matches!(&**profile, "" | "runtime/default")
            || profile.starts_with("localhost/")
            || (profile == "unconfined" && policy.allow_unconfined);
        if key.starts_with("container.apparmor.security.beta.kubernetes.io/") && !confined {
            found.push(violation(format!("metadata.annotations[{}]", step(key)), UNCONFINED));
        }
    }
    let Some(context) = &spec.security_context else { return found };
    for sysctl in items(&context.sysctls).iter().filter(|sysctl| !SYSCTLS.contains(&&*sysctl.name))
    {
        let message = format!("{} is not a safe sysctl; remove it", quoted(&sysctl.name));
        found.push(violation("spec.securityContext.sysctls", message).because_of(sysctl));
    }
    let confinement = Confinement {
        seccomp: &context.seccomp_profile,
        app_armor: &context.app_armor_profile,
        se_linux: &context.se_linux_options,
        windows: &context.windows_options,
    };
    found
        .extend(confinement.check(policy).map(|violation| violation.under("spec.securityContext")));
    found
}

pub fn of_container(
    container: &Container,
    helper: Option<Helper>,
    policy: &Policy,
) -> Vec<Violation> {
    let mut found = Vec::new();
    if items(&container.ports).iter().any(|port| port.host_port.is_some_and(|port| port != 0)) {
        found.push(violation("ports.hostPort", "takes a port of the host; remove it"));
    }
    for field in handlers_with_a_host(container) {
        found.push(violation(field, "makes the kubelet call another host; remove `host`"));
    }
    if let Some(context) = &container.security_context {
        let of_context = of_context(context, helper, policy).into_iter();
        found.extend(of_context.map(|violation| violation.under("securityContext")));
    }
    found
}

fn of_context(
    context: &SecurityContext,
    helper: Option<Helper>,
    policy: &Policy,
) -> Vec<Violation> {
    let mut found = Vec::new();
    let may_be_privileged = policy.allow_privileged || helper == Some(Helper::Installer);
    if context.privileged == Some(true) && !may_be_privileged {
        found.push(violation("privileged", "is true without `allow_privileged`; remove it"));
    }
    for capability in context.capabilities.iter().flat_map(|capabilities| items(&capabilities.add))
    {
        let allowed = CAPABILITIES.contains(&&**capability)
            || policy.capabilities.contains(capability)
            || (helper == Some(Helper::Egress) && capability == "NET_ADMIN");
        if !allowed {
            let message = format!("{} is not among `capabilities`; remove it", quoted(capability));
            found.push(violation("capabilities.add", message));
        }
    }
    if context.proc_mount.as_ref().is_some_and(|mount| mount != "Default") {
        found.push(violation("procMount", "uncovers the host's /proc; remove it"));
    }
    let confinement = Confinement {
        seccomp: &context.seccomp_profile,
        app_armor: &context.app_armor_profile,
        se_linux: &context.se_linux_options,
        windows: &context.windows_options,
    };
    found.extend(confinement.check(policy));
    found
}

fn handlers_with_a_host(container: &Container) -> impl Iterator<Item = &'static str> {
    let probes = [
        ("livenessProbe", &container.liveness_probe),
        ("readinessProbe", &container.readiness_probe),
        ("startupProbe", &container.startup_probe),
    ];
    let probes = probes.into_iter().filter_map(|(field, probe)| {
        probe.as_ref().map(|probe| (field, &probe.http_get, &probe.tcp_socket))
    });
    let hooks = container.lifecycle.iter().flat_map(|lifecycle| {
        [("lifecycle.postStart", &lifecycle.post_start), ("lifecycle.preStop", &lifecycle.pre_stop)]
    });
    let hooks = hooks.filter_map(|(field, hook)| {
        hook.as_ref().map(|hook| (field, &hook.http_get, &hook.tcp_socket))
    });
    probes.chain(hooks).filter_map(|(field, http, tcp)| {
        let mut hosts =
            http.iter().map(|action| &action.host).chain(tcp.iter().map(|action| &action.host));
        hosts.any(|host| text(host).is_some()).then_some(field)
    })
}

/// The fields that a pod's and a container's security context have in common.
struct Confinement<'a> {
    seccomp: &'a Option<SeccompProfile>,
    app_armor: &'a Option<AppArmorProfile>,
    se_linux: &'a Option<SELinuxOptions>,
    windows: &'a Option<WindowsSecurityContextOptions>,
}

impl Confinement<'_> {
    fn check(&self, policy: &Policy) -> impl Iterator<Item = Violation> + use<> {
        let profile = |field, kind: Option<&String>| {
            let allowed = matches!(&**kind?, "RuntimeDefault" | "Localhost")
                || (kind? == "Unconfined" && policy.allow_unconfined);
            (!allowed).then(|| violation(field, UNCONFINED))
        };
        let custom_label = self.se_linux.as_ref().filter(|label| {
            text(&label.user).or(text(&label.role)).is_some()
                || text(&label.type_).is_some_and(|kind| !SELINUX_TYPES.contains(&kind))
        });
        let host_process =
            self.windows.as_ref().filter(|options| options.host_process == Some(true));
        let found = [
            profile("seccompProfile.type", self.seccomp.as_ref().map(|profile| &profile.type_)),
            profile("appArmorProfile.type", self.app_armor.as_ref().map(|profile| &profile.type_)),
            custom_label.map(|label| {
                let message = "sets a user, a role or a type that is not a container's; remove it";
                violation("seLinuxOptions", message).because_of(label)
            }),
            host_process
                .map(|_| violation("windowsOptions.hostProcess", "runs on the host; remove it")),
        ];
        found.into_iter().flatten()
    }
}
