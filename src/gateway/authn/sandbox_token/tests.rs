use sandgate_tenancy::{Source, file};

use super::*;
use crate::gateway::testing::{caller, confinement, directory};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn tokens(digit: &str) -> TokenKeys {
    TokenKeys::new(&[digit.repeat(32).into()])
}

fn minted_by(name: &str) -> String {
    tokens("0").mint(&confinement(), &caller(name).identity.principal, &directory()).unwrap()
}

#[test]
fn any_replica_with_the_secret_reads_a_token_and_no_other_does() {
    for name in ["edit-a", "ann"] {
        let token = minted_by(name);
        let found = tokens("0").verify(token.as_bytes(), &directory(), NOW).unwrap();
        assert_eq!(found.principal.subject, caller(name).identity.principal.subject);
        assert_eq!(found.confinement.as_deref(), Some(&confinement()));
        assert!(tokens("1").verify(token.as_bytes(), &directory(), NOW).is_none());
    }
}

#[test]
fn a_token_shows_nothing_and_fails_once_a_byte_changes() {
    let (token, tokens, directory) = (minted_by("edit-a").into_bytes(), tokens("0"), directory());
    let bytes = BASE64.decode(&token[PREFIX.len()..]).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("ns-a"));
    for position in 0..token.len() {
        let mut changed = token.clone();
        changed[position] = if changed[position] == b'A' { b'B' } else { b'A' };
        assert!(tokens.verify(&changed, &directory, NOW).is_none(), "{position}");
        assert!(tokens.verify(&token[..position], &directory, NOW).is_none(), "{position}");
    }
}

#[test]
fn a_users_token_has_the_groups_that_count_and_ends_with_the_issuer() {
    let with_issuer = |audience: &str| {
        let text = format!(
            "[[tenants]]\nname = 'a'\nnamespace = 'ns-a'\n\
             members = [{{ group = 'a/corp:staff', role = 'edit' }}]\n\
             issuers = [{{ name = 'corp', url = 'https://id.test', audience = '{audience}' }}]"
        );
        file::parse(&Source::new("tenants.toml", &text), &Default::default()).unwrap().directory
    };
    let directory = with_issuer("us");
    let maker = Principal {
        subject: "a/corp:ann".into(),
        groups: vec!["a/corp:other".into(), "a/corp:staff".into()],
        source: CredentialSource::Issuer(directory.issuers().next().unwrap().clone()),
    };
    let token = tokens("0").mint(&confinement(), &maker, &directory).unwrap();
    let found = tokens("0").verify(token.as_bytes(), &directory, NOW).unwrap();
    assert_eq!(found.principal.groups, ["a/corp:staff"]);
    assert!(tokens("0").verify(token.as_bytes(), &with_issuer("them"), NOW).is_none());
}

#[test]
fn a_token_ends_with_its_makers_login() {
    let (end, maker) = (Timestamp::from_second(1).unwrap(), caller("ann").identity.principal);
    let opens = Confinement { expires: Some(end), ..confinement() };
    let token = tokens("0").mint(&opens, &maker, &directory()).unwrap();
    let is_valid = |now| tokens("0").verify(token.as_bytes(), &directory(), now).is_some();
    assert_eq!([NOW, end].map(is_valid), [true, false]);
}

/// Tokens outlive an upgrade, and replicas of two versions read each other's.
#[test]
fn the_format_is_fixed() {
    let sealed = "wBY98gLCXOcNvaKG8Eys-UibeXPlfKSRimUOSYyYacJ5mfkFVwtq2LT0-Jqb-2UvrAJihECuC4hZlqXK\
                  U69TEa47TRr-lMSnR_3JctsDuoZp-r1z7wbTqOO1jYVj70m2DVdJDpaimU03n9lu17YviZ4Jkmz-HvZL\
                  YyPl_KZukQIs";
    let found =
        tokens("0").verify([PREFIX, sealed].concat().as_bytes(), &directory(), NOW).unwrap();
    let opens = Confinement {
        expires: Timestamp::from_second(1).ok(),
        revocations: Some(2),
        ..confinement()
    };
    assert_eq!(
        (&*found.principal.subject, found.confinement.as_deref()),
        ("key:a/ns-a/edit", Some(&opens))
    );
}
