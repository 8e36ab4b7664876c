//! Who is calling.

use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use sandgate_tenancy::{Credential, Directory, KeyDigest};

use super::{headers::API_KEY, refusal::Refusal};

pub struct Caller<'a> {
    pub credential: &'a Credential,
    pub digest: KeyDigest,
    pub key: &'a [u8],
}

/// The key header wins over `Authorization`, which a caller may have set for something else.
pub fn authenticate<'a>(
    headers: &'a HeaderMap,
    directory: &'a Directory,
) -> Result<Caller<'a>, Refusal> {
    let key = match single(headers, API_KEY)?.filter(|key| !key.is_empty()) {
        Some(key) => key.as_bytes(),
        None => single(headers, AUTHORIZATION)?.and_then(bearer).ok_or(Refusal::MissingKey)?,
    };
    let digest = KeyDigest::of(key);
    let credential = directory.credential(&digest).ok_or(Refusal::InvalidKey)?;
    Ok(Caller { credential, digest, key })
}

/// Two values are refused, since two hops could each pick a different one.
fn single(headers: &HeaderMap, name: HeaderName) -> Result<Option<&HeaderValue>, Refusal> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (value, None) => Ok(value),
        _ => Err(Refusal::InvalidKey),
    }
}

fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
    let token = token.trim_ascii();
    (scheme.eq_ignore_ascii_case(b"bearer ") && !token.is_empty()).then_some(token)
}
