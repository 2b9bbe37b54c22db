//! Credentials, roles, the ingest host and scoped tokens.

use aws_lc_rs::encoding::{AsDer, PublicKeyX509Der};
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use aws_lc_rs::{digest, rand::SystemRandom};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use tidemill_sandbox::snowflake::Call;

use super::*;

fn public_der(key: &KeyPair) -> Vec<u8> {
    AsDer::<PublicKeyX509Der<'_>>::as_der(key.public_key()).unwrap().as_ref().to_vec()
}

/// A JWT that names the key `der`, was issued `age` seconds ago and claims to last `life` from then.
fn jwt(signer: &KeyPair, der: &[u8], subject: &str, age: i64, life: i64) -> String {
    let issued = chrono::Utc::now().timestamp() - age;
    signed(signer, der, subject, issued, issued + life)
}

fn signed(signer: &KeyPair, der: &[u8], subject: &str, issued: i64, expires: i64) -> String {
    let fingerprint = BASE64_STANDARD.encode(digest::digest(&digest::SHA256, der));
    let claims = json!({"sub": subject, "iss": format!("{subject}.SHA256:{fingerprint}"), "iat": issued, "exp": expires});
    let signed = [json!({"alg": "RS256"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let mut signature = vec![0; signer.public_modulus_len()];
    signer
        .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[tokio::test]
async fn a_jwt_is_verified_against_the_users_key() {
    let [key, other] = [(); 2].map(|()| KeyPair::generate(KeySize::Rsa2048).unwrap());
    let der = public_der(&key);
    let rig = Rig::new(&format!(
        "CREATE USER loader TYPE = SERVICE RSA_PUBLIC_KEY = '{}'",
        BASE64_STANDARD.encode(&der)
    ))
    .await;
    let subject = "SANDBOX.LOADER";
    let good = jwt(&key, &der, subject, 0, 3600);
    rig.scoped_token(&good, &rig.host).await.ok();
    for bad in [
        jwt(&other, &der, subject, 0, 3600),
        jwt(&other, &public_der(&other), subject, 0, 3600),
        jwt(&key, key.public_key().as_ref(), subject, 0, 3600),
        jwt(&key, &der, "SANDBOX.loader", 0, 3600),
        jwt(&key, &der, "sandbox.LOADER", 0, 3600),
        jwt(&key, &der, "SANDBOX.EU-WEST-1.LOADER", 0, 3600),
        jwt(&key, &der, subject, 3601, 86_400),
        jwt(&key, &der, subject, 100, 50),
        jwt(&key, &der, subject, -3000, 3600),
    ] {
        rig.hostname(&bad).await.assert_refused(401, "390144");
    }
    let now = chrono::Utc::now().timestamp_millis();
    rig.hostname(&signed(&key, &der, subject, now, now + 3_600_000)).await.ok();
    assert_eq!(
        rig.hostname(&signed(&key, &der, subject, now - 3_601_000, now + 60_000)).await.status,
        401
    );
    let old = jwt(&key, &der, subject, 90, 3600);
    rig.once(Fault::RefuseOldJwt);
    rig.hostname(&old).await.assert_refused(401, "394302");
    rig.hostname(&old).await.ok();

    let declared = |kind| {
        rig.account(Method::GET, "/v2/streaming/hostname", &good)
            .header("X-Snowflake-Authorization-Token-Type", kind)
    };
    send(declared("KEYPAIR_JWT")).await.ok();
    assert_eq!(send(declared("OAUTH")).await.status, 401);
    rig.query("ALTER USER loader UNSET RSA_PUBLIC_KEY");
    assert_eq!(rig.hostname(&good).await.status, 401);
    assert!(rig.snowflake().query("ALTER USER loader SET RSA_PUBLIC_KEY = 'AAAA'").is_err());
}

#[tokio::test]
async fn tokens_expire_and_roles_must_be_granted() {
    let rig = Rig::new(
        "USE ROLE securityadmin; CREATE ROLE loading; CREATE ROLE other; CREATE TABLE t (a INT);
         CREATE USER IF NOT EXISTS loader TYPE = SERVICE DEFAULT_ROLE = loading DEFAULT_SECONDARY_ROLES = ('ALL');
         GRANT USAGE ON DATABASE sandbox TO ROLE loading;
         GRANT USAGE, CREATE TABLE ON SCHEMA sandbox.public TO ROLE loading;
         GRANT INSERT, EVOLVE SCHEMA ON TABLE t TO ROLE loading;
         GRANT SELECT ON FUTURE TABLES IN SCHEMA public TO ROLE loading;
         GRANT ROLE loading TO USER loader",
    )
    .await;
    assert!(rig.snowflake().query("GRANT INSERT ON TABLE nothing TO ROLE loading").is_err());
    let added = rig.query("ALTER USER loader ADD PROGRAMMATIC ACCESS TOKEN job ROLE_RESTRICTION = 'loading' DAYS_TO_EXPIRY = 1");
    let restricted = added[0]["token_secret"].as_str().unwrap();
    let oauth = rig.snowflake().issue_oauth_token("loader", HOUR).unwrap();
    let scope = |role| format!("{} session:role:{role}", rig.host);

    rig.scoped_token(&oauth, &scope("LOADING")).await.ok();
    rig.scoped_token(&oauth, &scope("OTHER")).await.assert_refused(400, "390186");
    rig.query("GRANT ROLE other TO ROLE loading");
    rig.scoped_token(&oauth, &scope("OTHER")).await.ok();
    rig.scoped_token(restricted, &scope("OTHER")).await.assert_refused(400, "390186");

    rig.sandbox.advance_clock(HOUR);
    assert_eq!(
        [rig.hostname(&oauth).await.status, rig.hostname(restricted).await.status],
        [401, 200]
    );
    rig.sandbox.advance_clock(HOUR * 23);
    assert_eq!(
        [rig.hostname(restricted).await.status, rig.hostname("wrong").await.status],
        [401, 401]
    );
    rig.hostname(TOKEN).await.ok();
    rig.snowflake().configure(|settings| settings.access_tokens_can_stream = false);
    assert_eq!(rig.hostname(TOKEN).await.status, 401);
}

#[tokio::test]
async fn the_ingest_host_is_another_endpoint_and_is_named_in_bare_text() {
    let rig = Rig::new("CREATE TABLE t (a INT)").await;
    assert!(rig.host.starts_with("127.0.0.1:") && !rig.snowflake().endpoint().ends_with(&rig.host));
    let channel = "/v2/streaming/databases/sandbox/schemas/public/pipes/t-streaming/channels/c";
    send(rig.account(Method::PUT, channel, &rig.token)).await.assert_refused(404, "390404");
    assert_eq!(rig.hostname(&rig.token).await.status, 401);

    rig.snowflake().inject(Fault::JsonAnswer, When::Next(2));
    assert_eq!(rig.hostname(TOKEN).await.json(), json!({"hostname": rig.host}));
    assert!(rig.scoped_token(TOKEN, &rig.host).await.json()["token"].is_string());

    rig.snowflake().configure(|settings| settings.ingest_host_name = "my_account.invalid".into());
    let host = rig.hostname(TOKEN).await.text();
    assert!(host.starts_with("my_account.invalid:"));
    assert_eq!(rig.scoped_token(TOKEN, &host).await.status, 400);
    rig.scoped_token(TOKEN, &host.replace('_', "-")).await.ok();
}

#[tokio::test]
async fn ingest_calls_need_a_scoped_token_that_has_not_expired() {
    let mut rig = Rig::new("CREATE TABLE t (a INT)").await;
    let open = async |rig: &Rig| rig.channel(Method::PUT, "t-streaming", json!({})).await.status;
    let claims = BASE64_URL_SAFE_NO_PAD.decode(rig.token.split('.').nth(1).unwrap()).unwrap();
    let claims: Json = serde_json::from_slice(&claims).unwrap();
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 600);
    assert_eq!(open(&rig).await, 200);
    rig.sandbox.advance_clock(Duration::from_secs(600));
    assert_eq!(open(&rig).await, 401);

    rig.sign_in().await;
    rig.once(Fault::ExpireScopedTokens);
    assert_eq!([open(&rig).await, open(&rig).await], [401, 401]);
    rig.sign_in().await;
    rig.once(Fault::Fail(Call::Open, 403));
    assert_eq!([open(&rig).await, open(&rig).await], [403, 200]);
    rig.token = TOKEN.into();
    assert_eq!(open(&rig).await, 401);
}
