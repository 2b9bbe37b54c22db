//! Credentials at the account's host, and the scoped tokens that the ingest host takes.

use std::sync::Arc;

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use aws_lc_rs::{digest, hmac};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL};
use chrono::Utc;
use serde_json::{Value as Json, json};

use super::access::{Access, Identity, TokenKind};
use super::error::{Answer, bad_request, refuse};
use super::faults::Fault;
use super::http::Request;
use super::{ACCOUNT, Service, names};
use crate::clock::span;

const JWT_SECONDS: i64 = 3600;
/// How old a JWT may be under [`Fault::RefuseOldJwt`], and how far in the future at any time.
const JWT_LEEWAY_SECONDS: i64 = 60;
const JWT_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

/// The ingest host. It has two ports so that it can fail over from one to the other.
pub(super) struct Ingest {
    /// The one in use comes first.
    ports: [u16; 2],
    /// Signs scoped tokens. Replacing it makes them all expire.
    key: hmac::Key,
}

impl Ingest {
    pub fn new(ports: [u16; 2]) -> Self {
        Self { ports, key: hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()) }
    }
}

struct Jwt<'a> {
    header: Json,
    claims: Json,
    signed: &'a [u8],
    signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    fn read(token: &'a str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let decode = |part| serde_json::from_slice(&BASE64_URL.decode(part).ok()?).ok();
        let signature = BASE64_URL.decode(signature).ok()?;
        Some(Self {
            header: decode(header)?,
            claims: decode(claims)?,
            signed: signed.as_bytes(),
            signature,
        })
    }

    /// A time claim. Snowflake takes milliseconds too, and its own SDK sends them.
    fn seconds(&self, claim: &str) -> Result<i64, String> {
        const SURELY_MILLISECONDS: i64 = 100_000_000_000;
        let time = self.claims[claim]
            .as_i64()
            .ok_or_else(|| format!("it has no whole number for `{claim}`"))?;
        Ok(if time >= SURELY_MILLISECONDS { time / 1000 } else { time })
    }
}

pub(super) fn fingerprint(key: &[u8]) -> String {
    format!("SHA256:{}", BASE64_STANDARD.encode(digest::digest(&digest::SHA256, key)))
}

fn bearer(request: &Request) -> Answer<&str> {
    let token = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    token.ok_or_else(|| refuse(401, "390101", "The request has no bearer token."))
}

/// Checks the credential of a call to the account's host.
pub(super) fn identify(service: &Service, request: &Request) -> Answer<Identity> {
    let (token, access) = (bearer(request)?, service.access.lock());
    let (identity, kind) = if let Some(known) = access.tokens.get(token) {
        let (kind, code) = match known.kind {
            TokenKind::Programmatic => ("PROGRAMMATIC_ACCESS_TOKEN", "394401"),
            TokenKind::OAuth => ("OAUTH", "390318"),
        };
        if known.expires.is_some_and(|expires| expires <= service.clock.now()) {
            return Err(refuse(401, code, "The access token has expired."));
        }
        (
            Identity {
                user: known.user.clone(),
                role: known.role.clone(),
                token: Some(known.kind),
            },
            kind,
        )
    } else {
        let jwt = Jwt::read(token).ok_or_else(|| refuse(401, "390303", "Invalid access token."))?;
        let invalid =
            |reason| refuse(401, "390144", format_args!("JWT token is invalid: {reason}."));
        let user = signer(&access, &jwt).map_err(invalid)?;
        if age(&jwt).map_err(invalid)? > JWT_LEEWAY_SECONDS
            && service.faults.strikes(&Fault::RefuseOldJwt)
        {
            return Err(refuse(
                401,
                "394302",
                "JWT token is invalid: it was issued over 60 s ago.",
            ));
        }
        (Identity { user, role: None, token: None }, "KEYPAIR_JWT")
    };
    let declared = request.header("x-snowflake-authorization-token-type");
    if let Some(declared) = declared.filter(|declared| !declared.eq_ignore_ascii_case(kind)) {
        return Err(refuse(
            401,
            "390303",
            format_args!("The token is of type {kind}, not {declared}."),
        ));
    }
    if access.users.get(&identity.user).is_none_or(|user| user.disabled) {
        return Err(refuse(401, "390101", "User access disabled."));
    }
    Ok(identity)
}

/// The user whose key signed a JWT.
fn signer(access: &Access, jwt: &Jwt<'_>) -> Result<String, String> {
    let claim = |name: &str| jwt.claims[name].as_str().unwrap_or_default();
    let subject = claim("sub");
    let login = subject.strip_prefix(ACCOUNT).and_then(|rest| rest.strip_prefix('.'));
    let (name, user) =
        (access.users.iter()).find(|(_, user)| Some(&*user.login_name) == login).ok_or_else(
            || format!("`sub` is '{subject}', not {ACCOUNT}, a dot and a login name in upper case"),
        )?;
    let key = (user.keys.values())
        .find(|key| claim("iss") == format!("{subject}.{}", fingerprint(key)))
        .ok_or("`iss` is not `sub`, a dot and the fingerprint of one of the user's public keys")?;
    let verified =
        UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key).verify(jwt.signed, &jwt.signature);
    if jwt.header["alg"] != "RS256" || verified.is_err() {
        return Err("it has no RS256 signature by that key".into());
    }
    Ok(name.clone())
}

/// A JWT's age in seconds. It goes by real time, since a test cannot advance its signer's clock.
fn age(jwt: &Jwt<'_>) -> Result<i64, String> {
    let now = Utc::now().timestamp();
    let age = now.saturating_sub(jwt.seconds("iat")?);
    if age < -JWT_LEEWAY_SECONDS {
        return Err("`iat` is in the future".into());
    }
    if age >= JWT_SECONDS || jwt.seconds("exp")? <= now {
        return Err("it has expired".into());
    }
    Ok(age)
}

/// Signs in for one of the two calls that lead to the ingest host, and gives that host's name.
fn approach(service: &Service, request: &Request) -> Answer<(Identity, String)> {
    let (identity, settings) = (identify(service, request)?, service.settings());
    if identity.token == Some(TokenKind::Programmatic) && !settings.access_tokens_can_stream {
        return Err(refuse(
            401,
            "394400",
            "A programmatic access token cannot be used for streaming.",
        ));
    }
    Ok((identity, format!("{}:{}", settings.ingest_host_name, service.ingest.lock().ports[0])))
}

fn bare_or_json(service: &Service, key: &str, text: String) -> Response {
    if service.faults.strikes(&Fault::JsonAnswer) {
        return axum::Json(json!({key: text})).into_response();
    }
    text.into_response()
}

pub(super) fn hostname(service: &Arc<Service>, request: &Request) -> Answer<Response> {
    Ok(bare_or_json(service, "hostname", approach(service, request)?.1))
}

pub(super) fn scoped_token(service: &Arc<Service>, request: &Request) -> Answer<Response> {
    let (identity, host) = approach(service, request)?;
    request.require_type("application/x-www-form-urlencoded")?;
    let field = |wanted| {
        let mut fields = form_urlencoded::parse(&request.body);
        fields.find(|(name, _)| name == wanted).map(|(_, value)| value).unwrap_or_default()
    };
    if field("grant_type") != JWT_GRANT {
        return Err(bad_request(format_args!("grant_type must be {JWT_GRANT}")));
    }
    let scope = field("scope");
    let (asked_host, role) = match scope.split_once(" session:role:") {
        Some((host, role)) => (host, Some(names::from_path(role))),
        None => (&*scope, None),
    };
    let host = host.replace('_', "-");
    if asked_host != host {
        return Err(bad_request(format_args!("The scope must be '{host}', not '{asked_host}'")));
    }
    let role = service.access.lock().assume(&identity, role.as_deref())?;
    let now = service.clock.now();
    let expires = now + span(service.settings().scoped_token_lifetime);
    let claims = json!({"sub": identity.user, "role": role, "aud": host, "iat": now.timestamp(), "exp": expires.timestamp()});
    let parts = [json!({"alg": "HS256", "typ": "JWT"}), claims];
    let signed = parts.map(|part| BASE64_URL.encode(part.to_string())).join(".");
    let signature = hmac::sign(&service.ingest.lock().key, signed.as_bytes());
    Ok(bare_or_json(service, "token", format!("{signed}.{}", BASE64_URL.encode(signature))))
}

/// Checks a call to the ingest host.
pub(super) fn admit(service: &Service, request: &Request) -> Answer<()> {
    if service.faults.strikes(&Fault::Failover) {
        let _no_commit_under_way = service.store.lock();
        let (mut channels, mut ingest) = (service.channels.lock(), service.ingest.lock());
        channels.fence_all();
        *ingest = Ingest::new([ingest.ports[1], ingest.ports[0]]);
    }
    let mut ingest = service.ingest.lock();
    if request.port != ingest.ports[0] {
        return Err(refuse(
            410,
            "ERR_PIPE_FAILED_OVER",
            "The pipe has failed over; ask for the ingest host again.",
        ));
    }
    if service.faults.strikes(&Fault::ExpireScopedTokens) {
        *ingest = Ingest::new(ingest.ports);
    }
    Jwt::read(bearer(request)?)
        .filter(|jwt| hmac::verify(&ingest.key, jwt.signed, &jwt.signature).is_ok())
        .filter(|jwt| {
            jwt.seconds("exp").is_ok_and(|expires| expires > service.clock.now().timestamp())
        })
        .map(drop)
        .ok_or_else(|| refuse(401, "390318", "The token is not a scoped token, or has expired."))
}
