//! SQL, against answers worked out from GoogleSQL's rules.

use tidemill_sandbox::Remote;

use super::*;

const SALES: &str = "WITH sales AS (SELECT * FROM UNNEST([
    STRUCT(1 AS id, 'b' AS shop, NUMERIC '10.5' AS total, ['x', 'y'] AS tags, STRUCT('Lima' AS city) AS place),
    STRUCT(2, 'a', NUMERIC '-2', ['y'], STRUCT('Quito')),
    STRUCT(3, 'b', NUMERIC '9.000000001', ['z'], STRUCT('Lima'))]))";

/// A statement's rows, each as its JSON line, joined by spaces.
fn answer(bigquery: &BigQuery, statement: &str) -> String {
    bigquery
        .query_lines(statement)
        .map_or_else(|error| format!("error: {error}"), |lines| lines.join(" "))
}

/// Runs every case before failing, so that one run shows all that is wrong.
fn check(cases: &[(&str, &str)], holds: impl Fn(&BigQuery, &str, &str) -> Result<(), String>) {
    let sandbox = Sandbox::start().unwrap();
    let wrong = cases.iter().filter_map(|(sql, expected)| {
        holds(sandbox.bigquery(), sql, expected)
            .err()
            .map(|found| format!("{sql}\n  expected {expected}\n  found    {found}"))
    });
    let wrong = Vec::from_iter(wrong);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn expressions_follow_bigquery_and_not_sqlite() {
    #[rustfmt::skip]
    let cases = [
        ("7 / 2", "3.5"),
        ("[DIV(7, 2), MOD(-7, 2), ABS(-3), -(1 + 2) * 2]", "[3,-1,3,-6]"),
        ("SAFE_DIVIDE(1, 0)", "null"),
        ("NUMERIC '0.1' + 0.2", "0.3"),
        ("NUMERIC '2' / 3", "0.666666667"),
        ("[ROUND(2.5), ROUND(-1.25, 1), FLOOR(-1.5), CEIL(1.1), TRUNC(1.9)]", "[3.0,-1.3,-2.0,2.0,1.0]"),
        ("[CAST(2.5 AS INT64), CAST('12' AS INT64), CAST(TRUE AS INT64)]", "[3,12,1]"),
        ("SAFE_CAST('12x' AS INT64)", "null"),
        ("[CAST('nan' AS FLOAT64) > 0, IS_NAN(CAST('nan' AS FLOAT64)), 1 = 1.0, NUMERIC '-1' < 2]", "[false,true,true,true]"),
        ("['Ab' LIKE 'a%', 'a*b' LIKE 'a*_', 'a%' LIKE r'a\\%', 'ab' NOT LIKE '_']", "[false,true,true,true]"),
        ("[2 IN (1, 2), 2 NOT IN UNNEST([1, 3]), 2 IN (SELECT 3), 2 BETWEEN 1 AND 3, NULL IS DISTINCT FROM 1]", "[true,true,false,true,true]"),
        ("1 IN (2, NULL)", "null"),
        ("[UPPER('año'), SUBSTR('añob', -2, 1), TRIM(' a '), REPLACE('aa', 'a', 'b'), CONCAT('n', 1) || \"'\"]", r#"["AÑO","o","a","bb","n1'"]"#),
        ("[LENGTH('año'), BYTE_LENGTH('año'), STRPOS('año', 'o'), ARRAY_LENGTH(SPLIT('a,,b', ','))]", "[3,4,3,3]"),
        ("[IF(1 > 2, 1, 2), COALESCE(NULL, 3), IFNULL(NULLIF(1, 1), 4), GREATEST(1, 5), CASE 2 WHEN 1 THEN 0 ELSE 6 END]", "[2,3,4,5,6]"),
        ("TO_HEX(FROM_BASE64('AP8='))", r#""00ff""#),
        ("TIMESTAMP '2023-10-25 07:00:00-05'", r#""2023-10-25T12:00:00Z""#),
        ("TIMESTAMP('2023-10-25T12:00:00Z') = '2023-10-25 12:00:00 UTC'", "true"),
        ("CAST(TIMESTAMP_MILLIS(-1) AS STRING)", r#""1969-12-31 23:59:59.999+00""#),
        ("TIMESTAMP_TRUNC(TIMESTAMP_ADD(TIMESTAMP '2023-10-25 12:34:56', INTERVAL 30 MINUTE), HOUR)", r#""2023-10-25T13:00:00Z""#),
        ("[DATE_SUB(DATE '2024-03-31', INTERVAL 1 MONTH), DATE_TRUNC('2023-11-25', QUARTER), DATE(TIMESTAMP_SECONDS(-1))]", r#"["2024-02-29","2023-10-01","1969-12-31"]"#),
        ("[DATE_DIFF('2024-01-01', '2023-12-31', YEAR), TIMESTAMP_DIFF('2024-01-01 01:00:00', '2024-01-01 00:00:01', HOUR)]", "[1,0]"),
        ("[EXTRACT(DAYOFWEEK FROM DATE '2023-10-25'), UNIX_DATE('2023-10-25'), UNIX_SECONDS(TIMESTAMP_MICROS(-1))]", "[4,19655,-1]"),
        ("CURRENT_DATE = DATE(CURRENT_TIMESTAMP)", "true"),
        (r#"[JSON_VALUE('{"a": {"b": "c"}}', '$.a.b'), JSON_VALUE((JSON '{"n": 1.50}').n), JSON_QUERY('{"a": [1]}', '$.a')]"#, r#"["c","1.50","[1]"]"#),
        ("JSON_VALUE('not json', '$.a')", "null"),
        ("TO_JSON_STRING(STRUCT(1 AS a, [TRUE] AS b))", r#""{\"a\":1,\"b\":[true]}""#),
        ("[[5, 6][OFFSET(1)], [5, 6][ORDINAL(1)], IFNULL([5][SAFE_OFFSET(1)], 0)]", "[6,5,0]"),
        ("ARRAY(SELECT n * 2 FROM UNNEST([1, 2]) AS n ORDER BY n DESC)", "[4,2]"),
    ];
    check(&cases, |bigquery, expression, expected| {
        let found = answer(bigquery, &format!("SELECT {expression} AS x"));
        if found == format!(r#"{{"x":{expected}}}"#) { Ok(()) } else { Err(found) }
    });
}

#[test]
fn queries_group_join_and_sort() {
    #[rustfmt::skip]
    let cases = [
        ("SELECT id FROM sales ORDER BY total DESC LIMIT 2 OFFSET 1", r#"{"id":3} {"id":2}"#),
        ("SELECT COUNT(*), SUM(total), MIN(total), AVG(id), COUNT(DISTINCT shop), COUNTIF(id > 1) FROM sales", r#"{"f0_":3,"f1_":17.500000001,"f2_":-2,"f3_":2.0,"f4_":2,"f5_":2}"#),
        ("SELECT SUM(total) AS total, SUM(id / 2) AS half, ARRAY_AGG(id) AS ids FROM sales WHERE FALSE", r#"{"total":null,"half":null,"ids":[]}"#),
        ("SELECT place.city, SUM(id) AS id FROM sales GROUP BY 1 HAVING SUM(id) > 1 ORDER BY id", r#"{"city":"Quito","id":2} {"city":"Lima","id":4}"#),
        ("SELECT UPPER(shop) AS s, STRING_AGG(CAST(id AS STRING), '+' ORDER BY id DESC) AS ids FROM sales GROUP BY s ORDER BY 1", r#"{"s":"A","ids":"2"} {"s":"B","ids":"3+1"}"#),
        ("SELECT ARRAY_AGG(DISTINCT shop ORDER BY shop) AS shops, LOGICAL_AND(id > 1) AS later FROM sales", r#"{"shops":["a","b"],"later":false}"#),
        ("SELECT id, tag, n FROM sales, UNNEST(tags) AS tag WITH OFFSET AS n WHERE tag = 'y' ORDER BY id", r#"{"id":1,"tag":"y","n":1} {"id":2,"tag":"y","n":0}"#),
        ("SELECT COUNT(tag) AS n FROM sales s, s.tags AS tag", r#"{"n":4}"#),
        ("SELECT s.tags[OFFSET(0)] AS tag, s.place.city FROM sales AS s WHERE id = 2", r#"{"tag":"y","city":"Quito"}"#),
        ("SELECT a.id, b.id FROM sales a LEFT JOIN sales b ON b.id = a.id + 2 WHERE a.id < 3 ORDER BY 1", r#"{"id":1,"id_1":3} {"id":2,"id_1":null}"#),
        ("SELECT shop, COUNT(*) AS n FROM sales a JOIN sales b USING (shop) GROUP BY shop ORDER BY n", r#"{"shop":"a","n":1} {"shop":"b","n":4}"#),
        ("SELECT id FROM sales s WHERE total = (SELECT MAX(total) FROM sales WHERE shop = s.shop) AND EXISTS (SELECT 1 FROM UNNEST(tags) t WHERE t = 'x')", r#"{"id":1}"#),
        ("SELECT id, ROW_NUMBER() OVER (PARTITION BY shop ORDER BY total) AS n, SUM(id) OVER () AS sum FROM sales ORDER BY id LIMIT 1", r#"{"id":1,"n":2,"sum":6}"#),
        ("SELECT DISTINCT place.* FROM sales ORDER BY city", r#"{"city":"Lima"} {"city":"Quito"}"#),
        ("SELECT * EXCEPT (tags, place, total) FROM sales WHERE id = 1", r#"{"id":1,"shop":"b"}"#),
        ("SELECT id FROM sales EXCEPT DISTINCT SELECT 2 ORDER BY id DESC", r#"{"id":3} {"id":1}"#),
        ("SELECT shop FROM sales WHERE id = 1 UNION ALL SELECT NULL UNION ALL SELECT 'c' ORDER BY shop", r#"{"shop":null} {"shop":"b"} {"shop":"c"}"#),
    ];
    check(&cases, |bigquery, query, expected| {
        let found = answer(bigquery, &format!("{SALES} {query}"));
        if found == expected { Ok(()) } else { Err(found) }
    });
}

#[test]
fn mistakes_and_missing_features_are_named() {
    let chain = format!("SELECT 1{}", " + 1".repeat(3990));
    let endless = format!("SELECT 1{}", " + 1".repeat(50_000));
    let calls = format!("SELECT {}1{}", "ABS(".repeat(200), ")".repeat(200));
    let unions = format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(1300));
    let insert = format!("INSERT d.t {unions}");
    #[rustfmt::skip]
    let cases = [
        ("SELEC 1", "Syntax error"),
        ("SELECT nope FROM sales", "Unrecognized name: nope"),
        ("SELECT place.nope FROM sales", "Field name nope does not exist"),
        ("SELECT id FROM sales a, sales b", "ambiguous"),
        ("SELECT id, COUNT(*) FROM sales", "id, which is neither grouped nor aggregated"),
        ("SELECT * FROM sales GROUP BY id", "shop, which is neither grouped nor aggregated"),
        ("SELECT id FROM sales WHERE shop = 1", "No matching signature for operator = for argument types: STRING, INT64"),
        ("SELECT id FROM sales WHERE id", "type BOOL"),
        ("SELECT id FROM sales ORDER BY tags", "ORDER BY is not defined for ARRAY<STRING>"),
        ("SELECT (SELECT id FROM sales)", "more than one element"),
        ("SELECT 1 / 0", "division by zero"),
        ("SELECT 9223372036854775807 + 1", "overflow"),
        ("SELECT CAST('x' AS INT64)", "not a valid INT64"),
        ("SELECT [1][OFFSET(1)]", "out of bounds"),
        ("CREATE SCHEMA d; CREATE TABLE d.x (n NUMERIC(12, 10))", "cannot have the type NUMERIC(12, 10)"),
        ("SELECT * FROM t", "must be qualified with a dataset"),
        ("SELECT * FROM absent.t", "Not found: Dataset sandbox:absent"),
        ("SELECT sqlite_version()", "does not support the function SQLITE_VERSION()"),
        ("UPDATE d.t SET id = 1 WHERE TRUE", "does not support UPDATE"),
        (&chain, "more than 100 deep"),
        (&endless, "more than 4000 keywords and operators"),
        (&insert, "does not support INSERT"),
        (&calls, "Syntax error"),
        (&unions, "more than 100 deep"),
    ];
    check(&cases, |bigquery, statement, expected| {
        let with = if statement.contains("sales") { SALES } else { "" };
        let found = answer(bigquery, &format!("{with} {statement}"));
        if found.starts_with("error: ") && found.contains(expected) { Ok(()) } else { Err(found) }
    });
}

#[tokio::test]
async fn ddl_makes_what_rest_shows() {
    let f = Fixture::empty();
    f.sql(
        "CREATE SCHEMA acme-123.shop OPTIONS (location = 'EU');
         CREATE SCHEMA IF NOT EXISTS `acme-123.shop`;
         CREATE TABLE acme-123.shop.orders (
             id STRING(8) NOT NULL OPTIONS (description = 'The key'),
             placed TIMESTAMP,
             lines ARRAY<STRUCT<sku INT NOT NULL, valid RANGE<DATE>>>,
             PRIMARY KEY (id) NOT ENFORCED)
         PARTITION BY TIMESTAMP_TRUNC(placed, MONTH) CLUSTER BY id, placed;
         CREATE TABLE IF NOT EXISTS shop.orders (other BOOL);
         ALTER TABLE acme-123.shop.orders ADD COLUMN total NUMERIC(9, 2), ADD COLUMN IF NOT EXISTS id BOOL",
    );
    let table = f.bigquery.table("acme-123:shop.orders").unwrap();
    assert_eq!(
        table["schema"]["fields"],
        json!([
            {"name": "id", "type": "STRING", "mode": "REQUIRED", "maxLength": "8", "description": "The key"},
            {"name": "placed", "type": "TIMESTAMP", "mode": "NULLABLE"},
            {"name": "lines", "type": "RECORD", "mode": "REPEATED", "fields": [
                {"name": "sku", "type": "INTEGER", "mode": "REQUIRED"},
                {"name": "valid", "type": "RANGE", "mode": "NULLABLE", "rangeElementType": {"type": "DATE"}},
            ]},
            {"name": "total", "type": "NUMERIC", "mode": "NULLABLE", "precision": "9", "scale": "2"},
        ])
    );
    assert_eq!(
        json!([
            table["location"],
            table["timePartitioning"],
            table["clustering"],
            table["tableConstraints"]
        ]),
        json!(["EU", {"type": "MONTH", "field": "placed"}, {"fields": ["id", "placed"]}, {"primaryKey": {"columns": ["id"]}}])
    );
    assert!(
        answer(&f.bigquery, "ALTER TABLE shop.orders ADD COLUMN n INT64 NOT NULL")
            .contains("Cannot add required")
    );
    f.sql("DROP TABLE acme-123.shop.orders; DROP TABLE IF EXISTS shop.orders");
    assert_eq!(
        answer(&f.bigquery, "DROP TABLE shop.orders"),
        "error: Not found: Table acme-123:shop.orders"
    );
}

#[tokio::test]
async fn tables_are_found_by_every_spelling_and_rows_deleted() {
    let f = Fixture::new();
    f.connect_ids(DEFAULT).await.append(None, ids(1..6)).await.unwrap();
    f.sql("DELETE FROM d.t WHERE MOD(t.id, 2) = 0; DELETE my-project.d.t AS x WHERE x.id = 5");
    assert_eq!(f.stored(), [1, 3]);
    assert!(answer(&f.bigquery, "DELETE FROM d.t").contains("must have a WHERE clause"));
    for table in [
        "d.t",
        "`d.t`",
        "`my-project.d.t`",
        "`my-project`.d.t",
        "my-project.d.t",
        "`my-project:d.t`",
        "d.t a JOIN d.t b USING (id)",
    ] {
        assert_eq!(
            answer(&f.bigquery, &format!("SELECT SUM(id) AS n FROM {table}")),
            r#"{"n":4}"#,
            "{table}"
        );
    }
    f.bigquery.create_dataset("example.com:other.d").unwrap();
    assert!(
        answer(&f.bigquery, "SELECT * FROM d.t")
            .contains("could be example.com:other:d or my-project:d")
    );
}

#[test]
fn another_process_gets_the_same_lines_over_rest() {
    let dir = tempfile::tempdir().unwrap();
    let sandbox = Sandbox::start_shared(&dir).unwrap();
    let remote = Remote::open(&dir).unwrap();
    let typed = r#"SELECT 1 AS z, 0.1 AS a, TRUE AS ok, NULL AS nothing, BIGNUMERIC '12345678901234567890.123456789012' AS exact,
        TIMESTAMP '2023-10-25 12:00:00.5' AS stamp, DATETIME '2023-10-25 12:00:00' AS civil, TIME '01:02:03.25' AS clock, b'hi' AS raw,
        JSON '{"k": [1]}' AS doc, [STRUCT(DATE '2023-10-25' AS day)] AS list, CAST('-inf' AS FLOAT64) AS least"#;
    let line = concat!(
        r#"{"z":1,"a":0.1,"ok":true,"nothing":null,"exact":12345678901234567890.123456789012,"#,
        r#""stamp":"2023-10-25T12:00:00.500Z","civil":"2023-10-25T12:00:00","clock":"01:02:03.250","raw":"aGk=","#,
        r#""doc":{"k":[1]},"list":[{"day":"2023-10-25"}],"least":"-Infinity"}"#
    );
    assert_eq!(remote.sql(typed).unwrap(), [line]);
    assert_eq!(sandbox.bigquery().query_lines(typed).unwrap(), [line]);

    let numbers = Vec::from_iter((0..100).map(|n| n.to_string())).join(", ");
    let pages =
        format!("SELECT n, '{}' AS padding FROM UNNEST([{numbers}]) AS n", "x".repeat(50_000));
    let lines = remote.sql(&pages).unwrap();
    assert!(lines.len() == 100 && lines == sandbox.bigquery().query_lines(&pages).unwrap());
    assert!(remote.sql("CREATE SCHEMA d").unwrap().is_empty());
    assert_eq!(
        remote.sql("SELECT * FROM d.t").unwrap_err().to_string(),
        "Not found: Table sandbox:d.t"
    );
}
