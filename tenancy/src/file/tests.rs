use secrecy::ExposeSecret;

use super::*;
use crate::access::{CredentialSource, Principal};

const TEAM_A: &str = r#"[[tenants]]
name = "team-a"
namespace = "ns-a"
api_keys = ["SECRET-1", "SECRET-2"]
"#;

fn read(text: &str) -> Result<Parsed, Problems> {
    let reserved = Reserved {
        unmanaged_namespaces: vec!["legacy".parse().unwrap()],
        shared_server: Some("http://shared".parse().unwrap()),
        issuers: Vec::new(),
        platform_namespaces: Vec::new(),
        sources: Some(vec!["cert".into(), "system".into()]),
    };
    parse(&Source::new("tenants.toml", text), &reserved)
}

fn team_b(namespace: &str, rest: &str) -> String {
    format!("{TEAM_A}[[tenants]]\nname = \"team-b\"\nnamespace = \"{namespace}\"\n{rest}\n")
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let report = read(text).unwrap_err().to_string();
    assert!(report.contains(expected), "{report}");
    assert!(!report.contains("SECRET"), "{report}");
}

#[test]
fn keys_and_namespaces_lead_to_their_tenant() {
    let Parsed { directory, warnings } = read(&team_b("ns-b", r#"api_keys = ["b"]"#)).unwrap();
    let subject = |key: &[u8]| directory.credential(&KeyDigest::of(key)).map(|c| &*c.key.subject);
    assert_eq!(subject(b"SECRET-2"), Some("key:team-a/ns-a/2"));
    assert_eq!(subject(b"b"), Some("key:team-b/ns-b/1"));
    assert_eq!(subject(b"SECRET-"), None);
    assert_eq!(directory.owner("ns-b").unwrap().name.as_str(), "team-b");
    assert!(directory.owner("ns-c").is_none());
    assert_eq!(warnings, []);
    assert!(!format!("{directory:?}").contains("SECRET"));
}

#[test]
fn what_the_server_accepts_loads() {
    let twice = format!("{TEAM_A}{}", TEAM_A.replace("ns-a", "default").replace("SECRET", "k"));
    let inline = r#"tenants = [{ name = "a", namespace = "a", api_keys = ['k'] }]"#;
    let windows = format!("\u{feff}{}", TEAM_A.replace('\n', "\r\n"));
    for (text, tenants) in [("", 0), ("tenants = []", 0), (inline, 1), (&windows, 1), (&twice, 2)] {
        assert_eq!(read(text).unwrap().directory.tenants().len(), tenants, "{text}");
    }
}

#[test]
fn notes_that_the_server_ignores_only_warn() {
    let parsed = read(&format!("version = 1\n{TEAM_A}team = \"x\"\nnote = \"y\"\n")).unwrap();
    let lines: Vec<_> = parsed.warnings.iter().map(|warning| warning.line.unwrap()).collect();
    assert_eq!(lines, [1, 6, 7]);
}

#[test]
fn a_key_that_no_header_can_carry_warns() {
    let parsed = read(&TEAM_A.replace("SECRET-1", "SECRET-1 ")).unwrap();
    assert!(parsed.warnings[0].message.contains("may never match"));
}

#[test]
fn conflicts_name_both_tenants() {
    assert_refused(
        &team_b("ns-b", r#"api_keys = ["SECRET-2"]"#),
        "tenants.toml:8: a key of tenant `team-b` is already a key of tenant `team-a` (line 4)",
    );
    assert_refused(
        &team_b("ns-a", r#"api_keys = ["b"]"#),
        ":7: namespace `ns-a` already belongs to tenant `team-a` (line 3); give tenant `team-b`",
    );
}

#[test]
fn mistakes_name_line_and_fix_and_no_key() {
    let keys = r#"["SECRET-1", "SECRET-2"]"#;
    for (from, to, expected) in [
        ("SECRET-2", "SECRET-1", ":4: a key of tenant `team-a` is already a key"),
        ("SECRET-2", " ", ":4: a key of tenant `team-a` is blank"),
        ("team-a", "SECRET key", ":2: the tenant name is not a valid label value"),
        ("ns-a", "SECRET", ":3: the namespace is not a valid namespace name"),
        ("ns-a", "kube-system", ":3: namespace `kube-system` is a system namespace"),
        ("ns-a", "sandgate-system", "is a system namespace"),
        ("ns-a", "legacy", "is listed in `unmanaged_namespaces`"),
        ("api_keys", "api_key", ":4: unknown field; did you mean `api_keys`?"),
        ("api_keys", "apiKeys", "did you mean `api_keys`?"),
        ("namespace", "ns", ":1: `namespace` is missing; add"),
        ("[[tenants]]", "[[tenant]]", ":1: unknown field; did you mean `tenants`?"),
        ("[[tenants]]", "[tenants]", ":1: expected array, found table; start each tenant with"),
        ("[[tenants]]", "", ":2: `name` is out of place"),
        (keys, r#""SECRET-1""#, ":4: expected array, found string"),
        (keys, "[12345]", ":4: expected string, found integer"),
        (keys, "[]", ":4: tenant `team-a` has no keys"),
        (keys, "[SECRET-1]", ":4: fix the TOML syntax"),
        (keys, r#"["SECRET-1"#, ":4: fix the TOML syntax"),
        (keys, "[\"k\"]\nupstraem = 1", ":5: unknown field; did you mean `upstream`?"),
        (keys, "[\"k\"]\n[tenants.limits]\nmax_in_flight = 0", ":6: `max_in_flight` is not valid"),
    ] {
        assert_refused(&TEAM_A.replace(from, to), expected);
    }
}

#[test]
fn all_errors_are_reported_in_line_order() {
    let text = team_b("kube-public", "api_keys = []").replace("ns-a", "NS");
    let lines: Vec<_> = read(&text).unwrap_err().0.iter().map(|p| p.line.unwrap()).collect();
    assert_eq!(lines, [3, 7, 8]);
}

#[test]
fn a_tenant_may_have_a_server_of_its_own() {
    let with = |upstream: &str| team_b("ns-b", &format!("api_keys = ['b']\nupstream = {upstream}"));
    let parsed = read(&with("{ url = 'http://own', api_key = 'b' }")).unwrap();
    let own = parsed.directory.owner("ns-b").unwrap().own_server.as_ref().unwrap();
    assert_eq!((&*own.origin.to_string(), own.api_key.expose_secret()), ("http://own", "b"));

    for (upstream, expected) in [
        ("{ url = 'http://shared:80', api_key = 'k' }", ":9: this is the shared server"),
        ("{ url = 'http://own', api_key = 'SECRET-1' }", "also a key of tenant `team-a`"),
        ("{ url = 'http://u:SECRET@own', api_key = 'k' }", ":9: the URL must be"),
        ("{ url = 'http://own', api_key = '' }", "`api_key` is unusable"),
        ("{ url = 'http://own', SECRET = 'k' }", "unknown field; use one of `url`, `api_key`"),
        ("'http://own'", "expected table, found string"),
    ] {
        assert_refused(&with(upstream), expected);
    }
    let shared = with("{ url = 'http://own', api_key = 'k' }").replacen(
        "name =",
        "upstream = { url = 'http://OWN/', api_key = 'j' }\nname =",
        1,
    );
    assert_refused(&shared, "this server already belongs to tenant `team-a`");
}

#[test]
fn deep_nesting_is_refused() {
    assert_refused(&format!("x = {}", "[".repeat(100_000)), "fix the TOML syntax");
}

#[test]
fn a_tenants_policy_replaces_defaults_setting_by_setting() {
    let own = "api_keys = ['b']\n[tenants.policy]\nsecrets = ['b-*']\nmax_cpu = 'unlimited'";
    let defaults = "[defaults.policy]\nsecrets = ['all']\nmax_cpu = 1.5\nmax_replicas = 3";
    let directory = read(&format!("{}{defaults}", team_b("ns-b", own))).unwrap().directory;
    let [a, b] = ["ns-a", "ns-b"].map(|namespace| &directory.owner(namespace).unwrap().policy);
    assert_eq!(a, &directory.default_policy);
    assert_eq!(a.max_cpu.0.as_ref().unwrap().thousandths, 1500);
    assert_eq!((&b.max_cpu.0, b.max_replicas.0), (&None, Some(3)));
    assert!(b.secrets.contains("b-1") && !b.secrets.contains("all"));
}

#[test]
fn a_mistake_in_a_policy_is_an_error() {
    for (lines, expected) in [
        ("[tenants.policy]\nregistry = []", ":6: unknown field; use one of `pod_security`"),
        ("[tenants.policy]\nmax_replica = 1", ":6: unknown field; did you mean `max_replicas`?"),
        ("[tenants.policy]\nsecrets = 'SECRET'", ":6: `secrets` is not valid; write a list"),
        ("[tenants.policy]\nsecrets = ['a*b']", "`*` only at the end"),
        ("[tenants.policy]\nmax_memory = '4GB'", r#"a quantity such as `"4Gi"`"#),
        ("[tenants.policy]\nmax_replicas = -1", "a whole number"),
        ("[tenants.policy]\nwarn = ['image']", "a list of rule ids"),
        ("[tenants.policy]\nwarn = ['not-understood']", "a list of rule ids"),
        ("[defaults.policy]\npod_security = 'strict'", r#"`"baseline"` or `"restricted"`"#),
        ("max_cpu = 1", ":5: `max_cpu` is out of place; put `[tenants.policy]` above it"),
        ("[defaults]\nmax_cpu = 1", ":6: unknown field; use one of `policy`"),
        ("[default.policy]", "did you mean `defaults`?"),
        ("[policy]", "`policy` is out of place"),
        ("[[tenants.policy]]", "expected table, found array"),
    ] {
        assert_refused(&format!("{TEAM_A}{lines}"), expected);
    }
}

#[test]
fn access_comes_from_keys_users_and_groups_with_the_highest_role() {
    let digest = KeyDigest::of(b"named");
    let access = format!(
        "keys = [{{ name = 'ci', sha256 = '{}', role = 'view', expires = 2027-01-01T00:00:00Z }}]
        members = [{{ user = 'cert:ann', role = 'view' }}, {{ group = 'cert:dev', role = 'edit' }}]",
        digest.to_hex()
    );
    let Parsed { directory, warnings } = read(&team_b("ns-b", &access)).unwrap();
    let accesses = |subject: &str, groups: &[&str], source, now: &str| {
        let groups = groups.iter().map(ToString::to_string).collect();
        let accesses = directory
            .accesses(&Principal { subject: subject.into(), groups, source }, now.parse().unwrap());
        accesses
            .iter()
            .map(|access| format!("{} {}", access.tenant.namespace, access.role))
            .collect::<String>()
    };
    let (before, after) = ("2026-12-31T23:59:59Z", "2027-01-01T00:00:00Z");
    assert_eq!(accesses("", &[], CredentialSource::Key(digest), before), "ns-b view");
    assert_eq!(accesses("", &[], CredentialSource::Key(digest), after), "");
    assert_eq!(
        accesses("cert:ann", &["cert:dev"], CredentialSource::Configuration, after),
        "ns-b edit"
    );
    assert_eq!(
        accesses("cert:dev", &["cert:ann", "proxy:dev"], CredentialSource::Configuration, after),
        ""
    );
    assert_eq!(warnings, []);
    let typo =
        read(&format!("{TEAM_A}members = [{{ user = 'crop:ann', role = 'view' }}]")).unwrap();
    assert!(typo.warnings[0].message.contains("makes such names"));
}

#[test]
fn a_mistake_in_keys_members_or_issuers_is_an_error() {
    let key = format!("name = 'k', role = 'view', sha256 = '{}'", "a".repeat(64));
    let issuer = "{ name = 'own', url = 'https://id.example', audience = 'x' }";
    for (line, expected) in [
        ("keys = [{ name = 'k', role = 'view', sha256 = 'SECRET' }]".into(), "not 64 hexadecimal"),
        (format!("keys = [{{ {key}, expires = 2027-01-01 }}]"), "no exact time"),
        (format!("keys = [{{ {key}, expiry = 1 }}]"), "did you mean `expires`?"),
        (format!("keys = [{{ {key} }}, {{ {key} }}]"), "already a key"),
        ("members = [{ user = 'cert:ann' }]".into(), "`role` is missing"),
        ("members = [{ user = 'cert:ann', role = 'owner' }]".into(), "no such role"),
        ("members = [{ user = 'ann', role = 'view' }]".into(), "start the name with its source"),
        ("members = [{ user = 'team-b/own:ann', role = 'view' }]".into(), "another tenant's"),
        ("members = [{ service_account = 'ci', role = 'view' }]".into(), "namespace/name"),
        (format!("issuers = [{issuer}, {}]", issuer.replace("own", "two")), "another issuer has"),
        (format!("issuers = [{}]", issuer.replace("https", "http")), "https://"),
        (format!("issuers = [{}]", issuer.replace("own", "cert")), "name the issuer"),
    ] {
        assert_refused(&format!("{TEAM_A}{line}"), expected);
    }
}
