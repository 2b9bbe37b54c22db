//! What proves who the job is. Nothing here implements `Debug`, and no error quotes a secret.

use std::fs;
use std::path::PathBuf;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use pkcs8::EncryptedPrivateKeyInfoRef;
use serde_json::json;
use tidemill_engine::BadSetting;

use super::connection::{Layer, expand, first, organisation_form};

const KEY_FILE: &[&str] = &["private_key_file", "private_key_path"];
const KEY_TEXT: &[&str] = &["private_key_raw", "private_key"];
const PASSPHRASE: &[&str] = &["private_key_passphrase", "private_key_file_pwd"];
const TOKEN_FILE: &[&str] = &["token_file_path", "token_file"];
const TOKEN: &[&str] = &["token"];
const PROGRAMMATIC: &str = "PROGRAMMATIC_ACCESS_TOKEN";

pub(super) enum Credential {
    KeyPair { key: RsaKeyPair, subject: String, fingerprint: String },
    Token { token: String, kind: Option<&'static str> },
    TokenFile { path: PathBuf, kind: Option<&'static str> },
}

impl Credential {
    /// Takes the credential of the first layer that has one.
    pub fn find(layers: &[Layer], account: Option<&str>) -> Result<Self, BadSetting> {
        for (depth, layer) in layers.iter().enumerate() {
            // A lower layer's authenticator describes that layer's credential.
            let named = first(&layers[..=depth], &["authenticator"]).map(str::to_ascii_uppercase);
            let (takes_key, takes_token, kind) = match named.as_deref() {
                None | Some("SNOWFLAKE") => (true, true, None),
                Some("SNOWFLAKE_JWT" | "JWT") => (true, false, None),
                Some(PROGRAMMATIC | "PAT") => (false, true, Some(PROGRAMMATIC)),
                Some("OAUTH") => (false, true, Some("OAUTH")),
                Some(other) => {
                    let problem = "use SNOWFLAKE_JWT, PROGRAMMATIC_ACCESS_TOKEN or OAUTH";
                    return Err(BadSetting::new("Snowflake authenticator", other, problem));
                }
            };
            if takes_key && layer.get(KEY_FILE).or(layer.get(KEY_TEXT)).is_some() {
                return Self::key_pair(layer, layers, account);
            }
            let password = layer.get(&["password"]).filter(|_| kind == Some(PROGRAMMATIC));
            match (layer.get(TOKEN).or(password), layer.get(TOKEN_FILE)) {
                _ if !takes_token => {}
                (Some(token), _) => return Ok(Self::Token { token: token.trim().into(), kind }),
                (_, Some(path)) => return Ok(Self::TokenFile { path: expand(path), kind }),
                (None, None) => {}
            }
        }
        let problem = "there is no key or token for it, and Snowpipe Streaming takes no password; \
            set SNOWFLAKE_PRIVATE_KEY_FILE or SNOWFLAKE_TOKEN";
        Err(BadSetting::new("Snowflake account", account.unwrap_or_default(), problem))
    }

    fn key_pair(
        layer: &Layer,
        layers: &[Layer],
        account: Option<&str>,
    ) -> Result<Self, BadSetting> {
        // A key given by mistake in place of its path must not be shown.
        let path = layer.get(KEY_FILE);
        let shown = path.filter(|path| path.len() < 1000).unwrap_or("(not shown)");
        let bad = |problem: &str| BadSetting::new("Snowflake private key", shown, problem);
        let text = match path {
            Some(path) => {
                fs::read_to_string(expand(path)).map_err(|error| bad(&error.to_string()))?
            }
            None => layer.get(KEY_TEXT).unwrap_or_default().to_owned(),
        };
        let passphrase = first(layers, PASSPHRASE).map(str::to_owned);
        let passphrase = passphrase.or_else(|| std::env::var("PRIVATE_KEY_PASSPHRASE").ok());
        let key = read_key(&text, passphrase.as_deref()).map_err(bad)?;
        let public = key.public_key().as_der().map_err(|_| bad("it has no public key"))?;
        let fingerprint = BASE64_STANDARD.encode(digest(&SHA256, public.as_ref()));
        let (Some(account), Some(user)) = (account, first(layers, &["user"])) else {
            return Err(bad(
                "a key needs its account and user; set SNOWFLAKE_ACCOUNT and SNOWFLAKE_USER",
            ));
        };
        let locator = || account.split('.').next().unwrap_or_default().to_owned();
        let subject = format!("{}.{user}", organisation_form(account).unwrap_or_else(locator));
        Ok(Self::KeyPair { key, subject: subject.to_uppercase(), fingerprint })
    }

    /// A bearer token for one call, and its type.
    pub async fn bearer(&self) -> Result<(String, Option<&'static str>), String> {
        match self {
            Self::Token { token, kind } => Ok((token.clone(), *kind)),
            Self::TokenFile { path, kind } => match tokio::fs::read_to_string(path).await {
                Ok(token) => Ok((token.trim_start_matches('\u{feff}').trim().to_owned(), *kind)),
                Err(error) => Err(format!("cannot read the token file: {error}")),
            },
            // Snowflake may refuse a JWT that is over a minute old, so each call has its own.
            Self::KeyPair { key, subject, fingerprint } => {
                let now = chrono::Utc::now().timestamp();
                let issuer = format!("{subject}.SHA256:{fingerprint}");
                let claims = json!({"iss": issuer, "sub": subject, "iat": now, "exp": now + 600});
                let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
                let signed =
                    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(
                    &RSA_PKCS1_SHA256,
                    &SystemRandom::new(),
                    signed.as_bytes(),
                    &mut signature,
                )
                .map_err(|_| "cannot sign with the private key")?;
                let jwt = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
                Ok((jwt, Some("KEYPAIR_JWT")))
            }
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::KeyPair { subject, fingerprint, .. } => {
                format!("as {subject} with the key SHA256:{fingerprint}")
            }
            Self::Token { .. } | Self::TokenFile { .. } => "with a token".to_owned(),
        }
    }
}

/// Reads PKCS#8, plain or encrypted, or PKCS#1: as PEM, or as its base64 alone.
fn read_key(text: &str, passphrase: Option<&str>) -> Result<RsaKeyPair, &'static str> {
    const FORM: &str = "it is not an RSA private key of 2048 bits or more in PKCS#8 form; \
        `openssl pkcs8 -topk8 -v2 aes256` converts one";
    let body = text.split("-----").nth(2).unwrap_or(text).replace("\\n", "");
    let der =
        BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|_| FORM)?;
    let Ok(encrypted) = EncryptedPrivateKeyInfoRef::try_from(&der[..]) else {
        return RsaKeyPair::from_pkcs8(&der)
            .or_else(|_| RsaKeyPair::from_der(&der))
            .map_err(|_| FORM);
    };
    let passphrase = passphrase.ok_or("it is encrypted; set SNOWFLAKE_PRIVATE_KEY_PASSPHRASE")?;
    let plain = encrypted.decrypt(passphrase).map_err(|_| "the passphrase does not decrypt it")?;
    RsaKeyPair::from_pkcs8(plain.as_bytes()).map_err(|_| FORM)
}
