//! A tenant's `api_keys`, `keys`, `members` and `issuers`.

use jiff::Timestamp;
use serde::Deserialize;
use toml::de::{DeValue, ValueDeserializer};

use super::{
    File, KEY_CHARACTERS,
    fields::{Table, Value},
    fits_a_header,
};
use crate::{
    KeyDigest, Namespace, TenantName,
    access::{Issuer, Key, Member, Role, Scope, Subject},
};

const MEMBER_KINDS: [&str; 3] = ["user", "group", "service_account"];

impl File<'_> {
    pub(super) fn keys(
        &mut self,
        entry: Table,
        name: &TenantName,
        namespace: Option<&Namespace>,
    ) -> Vec<Key> {
        let namespace = namespace.map_or("", Namespace::as_str);
        let subject = |last: &dyn std::fmt::Display| format!("key:{name}/{namespace}/{last}");
        let plain = entry
            .get("api_keys")
            .and_then(|value| self.reader.array(value, r#"write `api_keys = ["…"]`"#));
        let mut keys = Vec::new();
        for (value, position) in plain.unwrap_or_default().iter().zip(1..) {
            keys.extend(self.plain_key(value, name).map(|digest| Key {
                digest,
                subject: subject(&position),
                role: Role::Admin,
                scope: Scope::Tenant,
                expires: None,
                known_to_server: true,
            }));
        }
        for table in self.tables(entry, "keys") {
            let Some(key) = self.named_key(table, name, |own| subject(own)) else { continue };
            if keys.iter().any(|other: &Key| other.subject == key.subject) {
                self.reader.error(table.offset, "another key has this name; give each its own");
            }
            keys.push(key);
        }
        keys
    }

    fn plain_key(&mut self, value: &Value, name: &TenantName) -> Option<KeyDigest> {
        let key = self.reader.string(value, "api_keys")?;
        let offset = value.span().start;
        if key.trim().is_empty() {
            self.reader.error(offset, format!("a key of tenant `{name}` is blank; remove it"));
            return None;
        }
        // The server loads such a key, so this cannot be an error.
        if !fits_a_header(key) {
            let message = format!("a key of tenant `{name}` may never match: {KEY_CHARACTERS}");
            self.reader.warn(offset, message);
        }
        self.claim_key(KeyDigest::of(key.as_bytes()), name, offset)
    }

    fn named_key(
        &mut self,
        table: Table,
        tenant: &TenantName,
        subject: impl Fn(&TenantName) -> String,
    ) -> Option<Key> {
        self.reader.strict_fields(table, &["name", "sha256", "role", "scope", "expires"]);
        let name = self.reader.required(table, "name", r#"name = "dashboard""#);
        let digest = self.reader.required(table, "sha256", r#"sha256 = "…""#);
        let role = self.role(table);
        let expires = match table.get("expires") {
            Some(value) => Some(self.time(value)?),
            None => None,
        };
        let Ok(name) = self.reader.string(name?, "name")?.parse() else {
            self.reader.error(table.offset, "name the key with letters, digits, `-`, `_` and `.`");
            return None;
        };
        let digest = self.reader.parse(digest?, "sha256")?;
        let digest = self.claim_key(digest, tenant, table.offset)?;
        let (role, scope) = role?;
        Some(Key { digest, subject: subject(&name), role, scope, expires, known_to_server: false })
    }

    fn claim_key(
        &mut self,
        digest: KeyDigest,
        name: &TenantName,
        offset: usize,
    ) -> Option<KeyDigest> {
        let Some(owner) = self.keys.claim(digest, name, offset) else { return Some(digest) };
        let owner = owner.describe(&self.reader);
        let message =
            format!("a key of tenant `{name}` is already a key of {owner}; replace one of them");
        self.reader.error(offset, message);
        None
    }

    fn time(&mut self, value: &Value) -> Option<Timestamp> {
        let time = match value.get_ref() {
            DeValue::Datetime(time) => time.to_string().parse().ok(),
            other => other.as_str().and_then(|text| text.parse().ok()),
        };
        if time.is_none() {
            let fix = "write a date and a time with `Z` or an offset, such as 2027-06-30T00:00:00Z";
            self.reader.error(value.span().start, format!("`expires` is no exact time; {fix}"));
        }
        time
    }

    fn role(&mut self, table: Table) -> Option<(Role, Scope)> {
        let role = self.reader.required(table, "role", r#"role = "view""#)?;
        let role = self.reader.parse(role, "role")?;
        let Some(value) = table.get("scope") else { return Some((role, Scope::default())) };
        let scope = Scope::for_role(Some(self.reader.parse(value, "scope")?), role);
        Some((role, scope.map_err(|fix| self.reader.error(value.span().start, fix)).ok()?))
    }

    pub(super) fn members(&mut self, entry: Table, tenant: &TenantName) -> Vec<Member> {
        self.tables(entry, "members")
            .into_iter()
            .filter_map(|table| self.member(table, tenant))
            .collect()
    }

    fn member(&mut self, table: Table, tenant: &TenantName) -> Option<Member> {
        self.reader.strict_fields(table, &[&MEMBER_KINDS[..], &["role", "scope"]].concat());
        let role = self.role(table);
        let mut named = MEMBER_KINDS.into_iter().filter_map(|kind| Some((kind, table.get(kind)?)));
        let (Some((kind, value)), None) = (named.next(), named.next()) else {
            self.reader
                .error(table.offset, "give a member one of `user`, `group` and `service_account`");
            return None;
        };
        let subject = Subject::of(kind, self.reader.string(value, kind)?, tenant);
        let subject = subject.map_err(|fix| self.reader.error(value.span().start, fix)).ok()?;
        self.sources.push((subject.source().to_owned(), value.span().start));
        role.map(|(role, scope)| Member::listed(subject, role, scope))
    }

    pub(super) fn issuers(&mut self, entry: Table, tenant: &TenantName) {
        let values = entry
            .get("issuers")
            .and_then(|value| self.reader.array(value, "write `[[tenants.issuers]]`"));
        for value in values.unwrap_or_default() {
            let Some(table) = self.reader.table(value, "write `[[tenants.issuers]]`") else {
                continue;
            };
            self.reader.strict_fields(table, Issuer::FIELDS);
            let added = Issuer::deserialize(ValueDeserializer::from(value.clone()))
                .map_err(|_| "an issuer needs `name`, `url` and `audience`, each in quotes")
                .and_then(|issuer| issuer.check().map(|()| issuer))
                .and_then(|issuer| {
                    self.directory.add_issuer(Issuer { tenant: Some(tenant.clone()), ..issuer })
                });
            if let Err(fix) = added {
                self.reader.error(table.offset, fix);
            }
        }
    }

    /// Only a warning: a process that runs just the webhook has no issuers configured.
    pub(super) fn warn_of_unknown_sources(&mut self) {
        let Some(configured) = &self.reserved.sources else { return };
        let issuers: Vec<_> = self.directory.issuers().map(|issuer| issuer.source()).collect();
        for (source, offset) in &self.sources {
            if !configured.contains(source) && !issuers.contains(source) {
                self.reader.warn(*offset, "no issuer or method of authentication makes such names");
            }
        }
    }

    fn tables<'t>(&mut self, entry: Table<'t>, field: &str) -> Vec<Table<'t>> {
        let Some(value) = entry.get(field) else { return Vec::new() };
        let fix = format!("start each with `[[tenants.{field}]]`");
        let items = self.reader.array(value, &fix).unwrap_or_default();
        items.iter().filter_map(|item| self.reader.table(item, &fix)).collect()
    }
}
