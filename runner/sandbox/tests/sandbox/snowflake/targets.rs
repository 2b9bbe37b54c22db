//! The kinds of table and pipe that Kafka is loaded into.

use super::*;

const METADATA: &str = r#"{"topic":"orders","partition":1,"offset":5,"key":null,"headers":{"h":"v"},"timestamp":1700000000123}"#;

#[tokio::test]
async fn a_fixed_table_ignores_other_keys() {
    let rig = Rig::new("CREATE TABLE ORDERS(kafkaMetadata OBJECT, order_id NUMBER, customer_name VARCHAR, order_total FLOAT, ispaid BOOLEAN)").await;
    let line = format!(
        r#"{{"order_id": 12345, "customer_name": "John", "order_total": 100.00, "isPaid": true, "other": 1, "kafkaMetadata": {METADATA}}}"#
    );
    rig.load("ORDERS-STREAMING", &[&line]).await;
    assert_eq!(
        rig.snowflake().query_lines("SELECT * FROM orders").unwrap(),
        [format!(
            r#"{{"KAFKAMETADATA":{METADATA},"ORDER_ID":12345,"CUSTOMER_NAME":"John","ORDER_TOTAL":100.0,"ISPAID":true}}"#
        )]
    );
}

#[tokio::test]
async fn a_custom_pipe_renames_and_casts() {
    let rig = Rig::new(
        "CREATE TABLE t (id VARCHAR, customer VARCHAR, total NUMBER(10,2), raw BINARY) ERROR_LOGGING = TRUE ENABLE_SCHEMA_EVOLUTION = TRUE;
         CREATE PIPE p AS COPY INTO t FROM (
             SELECT $1:order_id::STRING, UPPER($1:customer.names[0]::STRING) AS name, $1:Total::NUMBER(10,2), $1:raw::BINARY
             FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')));
         CREATE PIPE part AS COPY INTO t (customer) FROM (SELECT 'fixed' FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')));
         CREATE PIPE named AS COPY INTO t FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
    )
    .await;
    rig.load(
        "p",
        &[
            r#"{"order_id":1,"customer":{"names":["jo"]},"Total":"1.005","raw":"cafe","new":1}"#,
            r#"{"Total":"x"}"#,
            r#"{"order_id":null,"total":5}"#,
        ],
    )
    .await;
    rig.load("part", &["{}"]).await;
    rig.load("named", &[r#"{"Id":"3","raw":"cafe"}"#]).await;
    assert_eq!(
        rig.snowflake().query_lines("SELECT * FROM t").unwrap(),
        [
            r#"{"ID":"1","CUSTOMER":"JO","TOTAL":1.01,"RAW":"CAFE"}"#,
            r#"{"ID":null,"CUSTOMER":null,"TOTAL":null,"RAW":null}"#,
            r#"{"ID":null,"CUSTOMER":"fixed","TOTAL":null,"RAW":null}"#,
            r#"{"ID":"3","CUSTOMER":null,"TOTAL":null,"RAW":"CAFE"}"#,
        ]
    );
    assert_eq!(rig.column("SELECT error_metadata:error_source FROM ERROR_TABLE(t)"), r#""TOTAL""#);
    let definition = &rig.query("DESCRIBE PIPE p")[0]["definition"];
    assert!(
        definition.as_str().unwrap().starts_with("COPY INTO t FROM ( SELECT $1:order_id::STRING,"),
        "{definition}"
    );
    let short = "CREATE PIPE q AS COPY INTO t FROM (SELECT $1:a FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')))";
    assert!(
        rig.snowflake().query(short).unwrap_err().to_string().contains("expecting 4 but got 1")
    );
}

#[tokio::test]
async fn an_iceberg_table_has_typed_objects_arrays_and_dates() {
    let rig = Rig::new(
        "CREATE OR REPLACE ICEBERG TABLE t (
             kafkaMetadata OBJECT(topic STRING, partition INTEGER, offset BIGINT, key STRING, headers MAP(STRING, STRING), timestamp BIGINT),
             sizes ARRAY(INT), pets OBJECT(dogs BOOLEAN, since DATE), added DATE)
         EXTERNAL_VOLUME = 'volume' CATALOG = 'SNOWFLAKE' BASE_LOCATION = 'orders/'",
    )
    .await;
    let good = format!(
        r#"{{"kafkaMetadata":{METADATA},"sizes":["1",2],"pets":{{"dogs":"yes"}},"added":"2024-10-15"}}"#
    );
    let bad = [
        r#"{"sizes":["x"]}"#,
        r#"{"pets":{"cats":true}}"#,
        r#"{"pets":{"Dogs":true}}"#,
        r#"{"kafkaMetadata":{"partition":1e10}}"#,
    ];
    assert_eq!(
        rig.load("t-streaming", &[&bad[..], &[&good]].concat()).await["rows_error_count"],
        4
    );
    assert_eq!(
        rig.snowflake().query_lines("SELECT * FROM t").unwrap(),
        [format!(
            r#"{{"KAFKAMETADATA":{METADATA},"SIZES":[1,2],"PETS":{{"dogs":true,"since":null}},"ADDED":"2024-10-15"}}"#
        )]
    );
    for refused in [
        "(a VARCHAR(5))",
        "(a VARIANT)",
        "(a ARRAY(OBJECT))",
        "(a TIMESTAMP_NTZ(9))",
        "(a INT) ROW_TIMESTAMP = TRUE",
    ] {
        assert!(
            rig.snowflake().query(&format!("CREATE ICEBERG TABLE u {refused}")).is_err(),
            "{refused}"
        );
    }
}

#[tokio::test]
async fn an_interactive_table_takes_streams_and_no_changes() {
    let rig = Rig::new(
        "CREATE INTERACTIVE TABLE t (name VARCHAR) CLUSTER BY (name) ENABLE_SCHEMA_EVOLUTION = TRUE;
         CREATE INTERACTIVE TABLE metrics (name VARCHAR, at TIMESTAMP_NTZ) CLUSTER BY (name) AS (
             SELECT $1:M_NAME::VARCHAR, $1:RECORD_METADATA.timestamp::TIMESTAMP_NTZ FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')))",
    )
    .await;
    rig.load("t-streaming", &[r#"{"name":"a","n":1}"#]).await;
    rig.load("metrics", &[&format!(r#"{{"M_NAME":"cpu","RECORD_METADATA":{METADATA}}}"#)]).await;
    assert_eq!(rig.query("SELECT * FROM t"), json!([{"NAME": "a", "N": 1}]));
    assert_eq!(
        rig.query("SELECT * FROM metrics"),
        json!([{"NAME": "cpu", "AT": "2023-11-14T22:13:20.123"}])
    );
    for refused in [
        "DELETE FROM t",
        "ALTER TABLE t ADD COLUMN b INT",
        "ALTER TABLE t SET ROW_TIMESTAMP = TRUE",
        "CREATE INTERACTIVE TABLE u (a INT)",
    ] {
        assert!(
            rig.snowflake().query(refused).unwrap_err().to_string().contains("interactive"),
            "{refused}"
        );
    }
}

#[tokio::test]
async fn row_timestamps_give_the_latency_of_ingestion() {
    let rig = Rig::new("CREATE TABLE t (kafkaMetadata VARIANT)").await;
    let sent = rig.sandbox.now().timestamp_millis() - 5000;
    let line = json!({"kafkaMetadata": {"timestamp": sent}}).to_string();
    let latency = "SELECT TIMESTAMPDIFF('millisecond', TO_TIMESTAMP_LTZ(kafkaMetadata:timestamp::NUMBER, 3), METADATA$ROW_LAST_COMMIT_TIME) AS ms FROM t";
    rig.load("t-streaming", &[&line]).await;
    assert!(rig.snowflake().query(latency).unwrap_err().to_string().contains("invalid identifier"));
    rig.query("ALTER TABLE t SET ROW_TIMESTAMP = TRUE");
    rig.load("t-streaming", &[&line]).await;
    let rows = rig.query(latency);
    assert_eq!(rows[0]["MS"], Json::Null);
    let most = rig.sandbox.now().timestamp_millis() - sent;
    assert!((5000..=most).contains(&rows[1]["MS"].as_i64().unwrap()), "{rows}");
    let recent = "SELECT COUNT(*) FROM t WHERE METADATA$ROW_LAST_COMMIT_TIME > DATEADD(hour, -1, CURRENT_TIMESTAMP())";
    assert_eq!(rig.column(recent), "1");
}
