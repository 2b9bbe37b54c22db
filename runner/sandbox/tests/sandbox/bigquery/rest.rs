//! Datasets, tables and queries over REST.

use super::*;

const PATCH: &str = "PATCH datasets/d/tables/t";

fn column(name: &str, ty: &str, mode: &str) -> Value {
    json!({"name": name, "type": ty, "mode": mode})
}

fn schema(fields: &[Value]) -> Value {
    json!({"schema": {"fields": fields}})
}

impl Fixture {
    async fn insert(&self, table: &str, mut body: Value) -> String {
        body["tableReference"] =
            json!({"projectId": "my-project", "datasetId": "d", "tableId": table});
        verdict(self.rest("POST datasets/d/tables", body).await)
    }

    async fn get(&self, path: &str) -> Value {
        let (status, reply) = self.rest(&format!("GET {path}"), json!({})).await;
        assert_eq!(status, 200, "{reply}");
        reply
    }
}

#[tokio::test]
async fn a_table_needs_its_dataset_and_is_made_once() {
    let f = Fixture::empty();
    assert_eq!(verdict(f.rest("DELETE datasets/d", json!({})).await), "204");
    assert_eq!(f.insert("t", json!({})).await, "404 notFound");
    let create = async |name| {
        verdict(
            f.rest(
                "POST datasets",
                json!({"datasetReference": {"datasetId": name}, "location": "EU"}),
            )
            .await,
        )
    };
    assert_eq!(
        [create("d").await, create("d").await, create("a-b").await],
        ["200", "409 duplicate", "400 invalid"]
    );

    let sent = json!({"schema": {"fields": [{"name": "n", "type": "int64", "description": "kept"}]}, "maxStaleness": "0-0 0 0:15:0"});
    assert_eq!(f.insert("año 1-a", sent.clone()).await, "200");
    assert_eq!(f.insert("año 1-a", sent).await, "409 duplicate");
    let table = f.get("datasets/d/tables/a%C3%B1o%201-a").await;
    assert_eq!(
        table["schema"]["fields"],
        json!([{"name": "n", "type": "INTEGER", "mode": "NULLABLE", "description": "kept"}])
    );
    assert_eq!((&table["location"], table.get("maxStaleness")), (&json!("EU"), None));
    assert_eq!(f.get("datasets/d/tables").await["tables"][0]["id"], "my-project:d.año 1-a");
    assert_eq!(verdict(f.rest("DELETE datasets/d", json!({})).await), "400 resourceInUse");
    assert_eq!(verdict(f.rest("DELETE datasets/d?deleteContents=true", json!({})).await), "204");
}

#[tokio::test]
async fn names_follow_the_rules() {
    let f = Fixture::empty();
    for name in ["", "a.b", "a$20250601", &"é".repeat(513)] {
        assert_eq!(f.insert(name, json!({})).await, "400 invalid", "{name}");
    }
    let named = |names: &[&str]| {
        schema(&Vec::from_iter(names.iter().map(|name| column(name, "STRING", "NULLABLE"))))
    };
    for names in [
        &[""][..],
        &["a.b"],
        &["a@b"],
        &["_partitiontime"],
        &["_CHANGE_TYPE"],
        &["id", "ID"],
        &[&"x".repeat(301)],
    ] {
        assert_eq!(f.insert("t", named(names)).await, "400 invalid", "{names:?}");
    }
    assert_eq!(
        f.insert("t", named(&["1 a-b", "e\u{301}", "列", "a&%=+:'<>#|", &"é".repeat(300)])).await,
        "200"
    );
}

#[tokio::test]
async fn schemas_have_limits() {
    let f = Fixture::empty();
    let deep = |levels| {
        let leaf = column("x", "BOOL", "NULLABLE");
        schema(&[(0..levels)
            .fold(leaf, |inner, _| json!({"name": "r", "type": "RECORD", "fields": [inner]}))])
    };
    let wide = |columns| {
        schema(&Vec::from_iter((0..columns).map(|n| column(&format!("c{n}"), "BOOL", "NULLABLE"))))
    };
    assert_eq!(
        [f.insert("deep", deep(16)).await, f.insert("deep", deep(15)).await],
        ["400 invalid", "200"]
    );
    assert_eq!(
        [f.insert("wide", wide(10_001)).await, f.insert("wide", wide(10_000)).await],
        ["400 invalid", "200"]
    );
    for bad in [
        column("x", "TEXT", "NULLABLE"),
        column("x", "BOOL", "OPTIONAL"),
        column("x", "RECORD", "NULLABLE"),
        column("x", "RANGE", "NULLABLE"),
    ] {
        assert_eq!(f.insert("t", schema(&[bad])).await, "400 invalid");
    }
}

#[tokio::test]
async fn keys_clustering_and_partitioning_have_limits() {
    let f = Fixture::empty();
    let numbers = Vec::from_iter((0..17).map(|n| format!("n{n}")));
    let mut fields = Vec::from_iter(numbers.iter().map(|name| column(name, "INT64", "NULLABLE")));
    fields.extend(["FLOAT", "BYTES", "DATE"].map(|ty| column(ty, ty, "NULLABLE")));
    fields.push(column("list", "INT64", "REPEATED"));
    let key = |columns: Value| ("tableConstraints", json!({"primaryKey": {"columns": columns}}));
    let clustering = |columns: Value| ("clustering", json!({"fields": columns}));
    let partitioning =
        |unit: &str, field: &str| ("timePartitioning", json!({"type": unit, "field": field}));
    let cases = [
        (key(json!(numbers[..16])), "200"),
        (key(json!(numbers)), "400 invalid"),
        (key(json!(["BYTES"])), "200"),
        (key(json!(["FLOAT"])), "400 invalid"),
        (clustering(json!(numbers[..4])), "200"),
        (clustering(json!(numbers[..5])), "400 invalid"),
        (clustering(json!(["BYTES"])), "400 invalid"),
        (clustering(json!(["list"])), "400 invalid"),
        (clustering(json!(["absent"])), "400 invalid"),
        (partitioning("MONTH", "DATE"), "200"),
        (partitioning("HOUR", "DATE"), "400 invalid"),
        (partitioning("WEEK", "DATE"), "400 invalid"),
        (partitioning("DAY", "n0"), "400 invalid"),
    ];
    for (number, ((attribute, value), expected)) in cases.into_iter().enumerate() {
        let mut body = schema(&fields);
        body[attribute] = value.clone();
        assert_eq!(f.insert(&format!("t{number}"), body).await, expected, "{attribute}: {value}");
    }
}

#[tokio::test]
async fn a_patch_only_adds_or_relaxes_and_honours_the_etag() {
    let f = Fixture::new();
    f.connect_ids(DEFAULT).await.append(None, ids([1])).await.unwrap();
    let (id, note) = (column("id", "INTEGER", "REQUIRED"), column("note", "STRING", "NULLABLE"));
    let refused = [
        schema(std::slice::from_ref(&note)),
        schema(&[column("id", "STRING", "REQUIRED")]),
        schema(&[column("id", "INTEGER", "REPEATED")]),
        schema(&[id, column("note", "STRING", "REQUIRED")]),
        json!({"timePartitioning": {"type": "DAY"}}),
    ];
    for body in refused {
        assert_eq!(verdict(f.rest(PATCH, body.clone()).await), "400 invalid", "{body}");
    }
    let etag = f.get("datasets/d/tables/t").await["etag"].as_str().unwrap().to_owned();
    let wider =
        schema(&[note, column("id", "INTEGER", "NULLABLE"), column("tags", "STRING", "REPEATED")]);
    for expected in ["200", "412 conditionNotMet"] {
        assert_eq!(
            verdict(reply(f.rest_request(PATCH).header("If-Match", &etag).json(&wider)).await),
            expected
        );
    }
    assert_eq!(
        f.bigquery.query_lines("SELECT * FROM d.t").unwrap(),
        [r#"{"id":1,"note":null,"tags":[]}"#]
    );
}

#[tokio::test]
async fn a_table_takes_five_changes_in_ten_seconds() {
    let f = Fixture::new();
    let patch = async || verdict(f.rest(PATCH, json!({"description": "changed"})).await);
    f.sandbox.advance_clock(Duration::from_secs(10));
    let started = f.sandbox.now();
    let mut accepted = 0;
    while patch().await == "200" {
        accepted += 1;
        assert!(accepted < 1000);
    }
    // A stalled machine may spread the changes over more than one period.
    assert!(accepted == 5 || (f.sandbox.now() - started).num_seconds() >= 10, "{accepted}");
    f.sandbox.advance_clock(Duration::from_secs(10));
    assert_eq!(patch().await, "200");
    f.bigquery.configure(|settings| settings.changes_per_ten_seconds = 0);
    assert_eq!(patch().await, "403 rateLimitExceeded");
}

#[tokio::test]
async fn streamed_rows_count_in_the_buffer_before_num_rows() {
    let f = Fixture::new();
    let counts = async || {
        let table = f.get("datasets/d/tables/t").await;
        json!([table["numRows"], table["streamingBuffer"]["estimatedRows"]])
    };
    assert_eq!(counts().await, json!(["0", null]));
    f.connect_ids(DEFAULT).await.append(None, ids(0..3)).await.unwrap();
    assert_eq!(counts().await, json!(["0", "3"]));
    f.sandbox.advance_clock(DAY);
    assert_eq!(counts().await, json!(["3", null]));
    f.sql("TRUNCATE TABLE d.t");
    assert_eq!(counts().await, json!(["0", null]));
}

#[tokio::test]
async fn rows_come_in_pages() {
    let f = Fixture::new();
    f.connect_ids(DEFAULT).await.append(None, ids(1..4)).await.unwrap();
    let query = json!({"query": "SELECT id FROM t", "useLegacySql": false, "maxResults": 2, "defaultDataset": {"datasetId": "d"}});
    let (_, queried) = f.rest("POST queries", query).await;
    let job = format!("queries/{}", queried["jobReference"]["jobId"].as_str().unwrap());
    let data = "datasets/d/tables/t/data";
    for (path, first) in [(&*job, queried), (data, f.get(&format!("{data}?maxResults=2")).await)] {
        assert_eq!(first["rows"], json!([{"f": [{"v": "1"}]}, {"f": [{"v": "2"}]}]));
        let last =
            f.get(&format!("{path}?pageToken={}", first["pageToken"].as_str().unwrap())).await;
        assert_eq!(
            json!([last["rows"], last["totalRows"], last["pageToken"]]),
            json!([[{"f": [{"v": "3"}]}], "3", null])
        );
    }
}

#[tokio::test]
async fn ddl_needs_standard_sql_and_runs_once_for_a_request_id() {
    let f = Fixture::empty();
    let mut body = json!({"query": "CREATE TABLE d.t (id INT64)", "requestId": "first"});
    assert_eq!(verdict(f.rest("POST queries", body.clone()).await), "400 invalidQuery");
    body["useLegacySql"] = json!(false);
    for (id, expected) in [("first", "200"), ("first", "200"), ("second", "409 duplicate")] {
        body["requestId"] = json!(id);
        assert_eq!(verdict(f.rest("POST queries", body.clone()).await), expected);
    }
}

#[tokio::test]
async fn the_rest_is_refused_by_name_and_tokens_are_checked() {
    let f = Fixture::new();
    let (status, refused) = f.rest("POST datasets/d/tables/t/insertAll", json!({})).await;
    assert_eq!(status, 501);
    assert_eq!(
        refused["error"]["message"],
        "The sandbox does not implement POST datasets/d/tables/t/insertAll"
    );
    f.sandbox.require_token(Some("secret"));
    for (token, expected) in [("stale", "401 authError"), ("secret", "200")] {
        assert_eq!(
            verdict(reply(f.rest_request("GET datasets").bearer_auth(token)).await),
            expected
        );
    }
}
