//! Descriptors, and the encodings of every column type.

use chrono::{Days, Months};
use v1::append_rows_request::MissingValueInterpretation as Missing;

use super::*;

fn nest(parent: &mut DescriptorProto, field: usize, name: &str, child: DescriptorProto) {
    parent.field[field].type_name = Some(name.into());
    parent.nested_type.push(DescriptorProto { name: Some(name.into()), ..child });
}

/// Sends one field to a column of this type. Gives the column as JSON text, or the row's error.
async fn convert(
    f: &Fixture,
    column: &str,
    proto: Proto,
    field: Vec<u8>,
) -> Result<String, String> {
    f.sql(&format!("CREATE OR REPLACE TABLE d.t (x {column})"));
    let mut descriptor = message(&[("x", proto)]);
    if proto == Proto::Message {
        let (name, fields) = match column {
            "TIMESTAMP" => {
                ("google_protobuf_Timestamp", [("seconds", Proto::Int64), ("nanos", Proto::Int32)])
            }
            "INTERVAL" => {
                ("google_protobuf_Duration", [("seconds", Proto::Int64), ("nanos", Proto::Int32)])
            }
            _ => ("Range", [("start", Proto::Int64), ("end", Proto::Int64)]),
        };
        nest(&mut descriptor, 0, name, message(&fields));
    } else if proto == Proto::Enum {
        let value = vec![prost_types::EnumValueDescriptorProto {
            name: Some("RED".into()),
            number: Some(3),
            options: None,
        }];
        descriptor.enum_type.push(prost_types::EnumDescriptorProto {
            name: Some("Colour".into()),
            value,
            ..Default::default()
        });
        descriptor.field[0].type_name = Some("Colour".into());
    }
    let reply =
        f.connect(DEFAULT, descriptor).await.try_append(None, vec![field.into()]).await.unwrap();
    match (&f.bigquery.query_lines("SELECT x FROM d.t").unwrap()[..], &reply.row_errors[..]) {
        ([line], []) => Ok(line[r#"{"x":"#.len()..line.len() - 1].into()),
        ([], [error]) => Err(error.message.clone()),
        other => panic!("{column}: {other:?} from {reply:?}"),
    }
}

fn double(value: f64) -> Vec<u8> {
    [&[0x09][..], &value.to_le_bytes()].concat()
}

fn float(value: f32) -> Vec<u8> {
    [&[0x0d][..], &value.to_le_bytes()].concat()
}

fn pair(first: i64, second: i64) -> Vec<u8> {
    delimited(1, [varint(1, first), varint(2, second)].concat())
}

#[tokio::test]
async fn every_accepted_encoding_gives_its_value() {
    let f = Fixture::empty();
    let (int, text) = (|value| varint(1, value), |value: &str| delimited(1, value));
    let greatest = "578960446186580977117854925043439539266.34992332820282019728792003956564819967";
    #[rustfmt::skip]
    let cases = [
        ("BOOL", Proto::Bool, int(0), "false"),
        ("BOOL", Proto::Int32, int(2), "true"),
        ("BOOL", Proto::Uint64, int(1), "true"),
        ("INT64", Proto::Int64, int(i64::MIN), "-9223372036854775808"),
        ("INT64", Proto::Int64, int(0), "0"),
        ("INT64", Proto::Int64, vec![], "null"),
        ("INT64", Proto::Int32, int(-5), "-5"),
        ("INT64", Proto::Uint32, int(4_000_000_000), "4000000000"),
        ("INT64", Proto::Enum, int(3), "3"),
        ("FLOAT64", Proto::Double, double(150.5), "150.5"),
        ("FLOAT64", Proto::Double, double(f64::NAN), r#""NaN""#),
        ("FLOAT64", Proto::Double, double(f64::NEG_INFINITY), r#""-Infinity""#),
        ("FLOAT64", Proto::Float, float(0.25), "0.25"),
        ("STRING", Proto::String, text(""), r#""""#),
        ("STRING(3)", Proto::String, text("añ\0"), r#""añ\u0000""#),
        ("STRING", Proto::Enum, int(3), r#""RED""#),
        ("BYTES", Proto::Bytes, delimited(1, [0, 255]), r#""AP8=""#),
        ("BYTES", Proto::Bytes, text(""), r#""""#),
        ("BYTES", Proto::String, text("AP8="), r#""QVA4PQ==""#),
        ("TIMESTAMP", Proto::Int64, int(1_698_235_200_000_000), r#""2023-10-25T12:00:00Z""#),
        ("TIMESTAMP", Proto::Int64, int(-1), r#""1969-12-31T23:59:59.999999Z""#),
        ("TIMESTAMP", Proto::Message, pair(1_698_235_200, 5_000), r#""2023-10-25T12:00:00.000005Z""#),
        ("DATE", Proto::Int32, int(19_655), r#""2023-10-25""#),
        ("DATE", Proto::Int32, int(-719_162), r#""0001-01-01""#),
        ("DATE", Proto::Int64, int(2_932_896), r#""9999-12-31""#),
        ("DATE", Proto::String, text("2023-10-25"), r#""2023-10-25""#),
        ("TIME", Proto::Int64, int(53_880_818_184), r#""12:34:56.789""#),
        ("TIME", Proto::String, text("12:34:56.789000"), r#""12:34:56.789""#),
        ("DATETIME", Proto::Int64, int(142_403_437_449_969_664), r#""2023-10-25T12:00:00""#),
        ("DATETIME", Proto::String, text("2023-10-25 12:00:00.000001"), r#""2023-10-25T12:00:00.000001""#),
        ("NUMERIC", Proto::Bytes, delimited(1, [0x00, 0xc1, 0x7f, 0x0a, 0x23]), "150.5"),
        ("NUMERIC", Proto::Bytes, delimited(1, [0x00, 0x36, 0x65, 0xc4]), "-1"),
        ("NUMERIC", Proto::Bytes, delimited(1, [0]), "0"),
        ("NUMERIC", Proto::String, text("-99999999999999999999999999999.999999999"), "-99999999999999999999999999999.999999999"),
        ("NUMERIC", Proto::String, text("0e999999999999"), "0"),
        ("NUMERIC", Proto::Int64, int(1200), "1200"),
        ("NUMERIC", Proto::Double, double(0.1), "0.1"),
        ("NUMERIC", Proto::Float, float(0.1), "0.1"),
        ("NUMERIC(4, 2)", Proto::String, text("1.005"), "1.01"),
        ("BIGNUMERIC", Proto::Bytes, delimited(1, [1]), "0.00000000000000000000000000000000000001"),
        ("BIGNUMERIC", Proto::Bytes, delimited(1, [&[0xff; 31][..], &[0x7f]].concat()), greatest),
        ("BIGNUMERIC", Proto::String, text(greatest), greatest),
        ("JSON", Proto::String, text("{\"a b\\\" \":\n [1.10, null]}"), r#"{"a b\" ":[1.10,null]}"#),
        ("GEOGRAPHY", Proto::String, text("POINT(1 2)"), r#""POINT(1 2)""#),
        ("INTERVAL", Proto::String, text("-0-14 3 4:05:06.5"), r#""-1-2 3 4:5:6.500""#),
        ("INTERVAL", Proto::Message, pair(-90_000, 0), r#""0-0 0 -25:0:0""#),
        ("RANGE<DATE>", Proto::Message, delimited(1, varint(2, 19_655)), r#"{"start":null,"end":"2023-10-25"}"#),
    ];
    for (column, proto, field, expected) in cases {
        assert_eq!(
            convert(&f, column, proto, field).await.as_deref(),
            Ok(expected),
            "{column} from {proto:?}"
        );
    }
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_a_row_error() {
    let f = Fixture::empty();
    let (int, text) = (|value| varint(1, value), |value: &str| delimited(1, value));
    #[rustfmt::skip]
    let cases = [
        ("INT64 NOT NULL", Proto::Int64, vec![], "Field x: missing required field"),
        ("INT64", Proto::Int64, vec![0x08], "does not match its descriptor"),
        ("STRING", Proto::String, delimited(1, [0xff]), "UTF-8"),
        ("STRING(2)", Proto::String, text("abc"), "maximum length of 2"),
        ("JSON", Proto::String, text("{'a': 1}"), "invalid JSON"),
        ("GEOGRAPHY", Proto::String, text("Madrid"), "not a valid GEOGRAPHY"),
        ("INTERVAL", Proto::String, text("soon"), "not an INTERVAL"),
        ("DATE", Proto::Int32, int(2_932_897), "out of range"),
        ("DATE", Proto::String, text("2023-02-30"), "not a valid DATE"),
        ("DATE", Proto::String, text(&"é".repeat(3_000_000)), "not a valid DATE"),
        ("TIMESTAMP", Proto::Int64, int(i64::MAX), "out of range"),
        ("TIMESTAMP", Proto::Message, pair(i64::MIN, 0), "out of range"),
        ("TIME", Proto::Int64, int(-1), "not a packed TIME"),
        ("TIME", Proto::Int64, int(24 << 32), "not a packed TIME"),
        ("DATETIME", Proto::Int64, int(1_698_235_200), "not a packed DATETIME"),
        ("DATETIME", Proto::String, text("2023-10-25T12:00:00Z"), "not a valid DATETIME"),
        ("NUMERIC", Proto::String, text("1e29"), "out of range"),
        ("NUMERIC", Proto::String, text("1e999999999999"), "out of range"),
        ("NUMERIC", Proto::String, text("0.0000000001"), "decimal places"),
        ("NUMERIC", Proto::String, text(&"9".repeat(3_000_000)), "not a decimal number"),
        ("NUMERIC", Proto::Double, double(f64::NAN), "not a decimal number"),
        ("NUMERIC(4, 2)", Proto::String, text("99.995"), "out of range"),
        ("BIGNUMERIC", Proto::String, text("6e38"), "out of range"),
        ("BIGNUMERIC", Proto::Bytes, delimited(1, [1; 33]), "1 to 32 bytes"),
        ("RANGE<DATE>", Proto::Message, pair(2, 2), "start before it ends"),
    ];
    for (column, proto, field, expected) in cases {
        let error = convert(&f, column, proto, field).await.unwrap_err();
        assert!(error.contains(expected), "{column}: {error}");
    }
}

#[tokio::test]
async fn records_and_arrays_nest_and_names_ignore_case() {
    let f = Fixture::with(
        "(Items ARRAY<STRUCT<Sku STRING NOT NULL, sizes ARRAY<INT64>>>, unsent ARRAY<STRING>, id INT64)",
    );
    let mut item = message(&[("sizes", Proto::Int64), ("SKU", Proto::String)]);
    item.field[0].set_label(Label::Repeated);
    let mut descriptor = message(&[("id", Proto::Int64), ("items", Proto::Message)]);
    descriptor.field[1].set_label(Label::Repeated);
    nest(&mut descriptor, 1, "Item", item);
    let packed = delimited(2, [delimited(1, [1, 2]), delimited(2, "a")].concat());
    let unpacked = delimited(2, [varint(1, 3), varint(1, 4), delimited(2, "b")].concat());
    let mut connection = f.connect(DEFAULT, descriptor).await;
    connection
        .append(None, vec![[packed, unpacked].concat().into(), varint(1, 2).into()])
        .await
        .unwrap();
    let reply = connection.try_append(None, vec![delimited(2, []).into()]).await.unwrap();
    assert_eq!(reply.row_errors[0].message, "Field Items: Sku: missing required field");
    assert_eq!(
        f.bigquery.query_lines("SELECT * FROM d.t").unwrap(),
        [
            r#"{"Items":[{"Sku":"a","sizes":[1,2]},{"Sku":"b","sizes":[3,4]}],"unsent":[],"id":null}"#,
            r#"{"Items":[],"unsent":[],"id":2}"#,
        ]
    );
}

#[tokio::test]
async fn a_descriptor_must_be_self_contained_and_fit_its_columns() {
    let f = Fixture::with("(n INT64, stamp TIMESTAMP, tags ARRAY<STRING>)");
    let mut imported = message(&[("stamp", Proto::Message)]);
    imported.field[0].type_name = Some(".google.protobuf.Timestamp".into());
    let cases = [
        (imported, "self-contained"),
        (message(&[("stamp", Proto::String)]), "mismatched"),
        (message(&[("n", Proto::Sint64)]), "mismatched"),
        (message(&[("tags", Proto::String)]), "mismatched"),
        (message(&[("n", Proto::Int64), ("N", Proto::Int64)]), "Two proto fields"),
        (message(&[("año", Proto::Int64)]), "column_name"),
    ];
    for (descriptor, expected) in cases {
        let status = f
            .connect(DEFAULT, descriptor)
            .await
            .try_append(None, vec![Bytes::new()])
            .await
            .unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().contains(expected), "{status}");
    }
}

#[tokio::test]
async fn the_column_name_option_names_a_flexible_column() {
    /// `AppendRowsRequest`, since the generated one cannot carry the option.
    #[derive(Message)]
    struct Raw {
        #[prost(string, tag = "1")]
        write_stream: String,
        #[prost(bytes = "vec", tag = "4")]
        proto_rows: Vec<u8>,
    }
    let f = Fixture::with("(`1er año` INT64)");
    let placeholder = message(&[("col_1", Proto::Int64)]).field[0].encode_to_vec();
    let field = [placeholder, delimited(8, delimited(454_943_157, "1ER AÑO"))].concat();
    let descriptor = [delimited(1, "Row"), delimited(2, field)].concat();
    let proto_rows =
        [delimited(1, delimited(1, descriptor)), delimited(2, delimited(1, varint(1, 7)))].concat();
    let requests =
        routed(tokio_stream::once(Raw { write_stream: DEFAULT.into(), proto_rows }), DEFAULT);

    let mut client = tonic::client::Grpc::new(f.channel.clone());
    client.ready().await.unwrap();
    let path = "/google.cloud.bigquery.storage.v1.BigQueryWrite/AppendRows".parse().unwrap();
    let replies = client.streaming(requests, path, tonic_prost::ProstCodec::default()).await;
    assert_eq!(outcome(replies.unwrap().into_inner().message().await.unwrap().unwrap()), Ok(None));
    assert_eq!(f.sql("SELECT `1er año` FROM d.t"), [json!({"1er año": 7})]);
}

#[tokio::test]
async fn column_defaults_apply_only_where_asked_for() {
    let f = Fixture::with(
        "(id INT64, note STRING DEFAULT 'it\\'s', stamp TIMESTAMP DEFAULT CURRENT_TIMESTAMP(), fee NUMERIC DEFAULT 1.5)",
    );
    let mut connection = f.connect_ids(DEFAULT).await;
    let start = f.sandbox.now().timestamp_micros();
    let choices = [
        (Missing::Unspecified, None),
        (Missing::Unspecified, Some(("note", Missing::DefaultValue))),
        (Missing::DefaultValue, Some(("note", Missing::NullValue))),
        (Missing::Unspecified, None),
    ];
    for (id, (all, one)) in (0..).zip(choices) {
        let mut request = connection.request(None, ids([id]));
        request.set_default_missing_value_interpretation(all);
        request
            .missing_value_interpretations
            .extend(one.map(|(column, choice)| (column.into(), choice.into())));
        outcome(connection.exchange(request).await.unwrap()).unwrap();
    }
    let query = format!(
        "SELECT note, fee, stamp BETWEEN TIMESTAMP_MICROS({start}) AND CURRENT_TIMESTAMP() AS fresh FROM d.t ORDER BY id"
    );
    assert_eq!(
        f.sql(&query),
        [
            json!({"note": null, "fee": null, "fresh": null}),
            json!({"note": "it's", "fee": null, "fresh": null}),
            json!({"note": null, "fee": "1.5", "fresh": true}),
            json!({"note": "it's", "fee": "1.5", "fresh": true}),
        ]
    );
}

#[tokio::test]
async fn a_descriptors_default_replaces_null() {
    let f = Fixture::new();
    let mut descriptor = message(&[("id", Proto::Int64)]);
    descriptor.field[0].default_value = Some("5".into());
    f.connect(DEFAULT, descriptor).await.append(None, vec![Bytes::new()]).await.unwrap();
    assert_eq!(f.stored(), [5]);
}

#[tokio::test]
async fn a_partition_column_lies_within_ten_years_back_and_one_ahead() {
    let f = Fixture::with("(day DATE) PARTITION BY day");
    let today = f.sandbox.now().date_naive();
    let days = [
        today - Months::new(121),
        today - Months::new(119),
        today + Months::new(11),
        today + Months::new(13),
    ];
    let rows =
        days.map(|day| delimited(1, day.to_string()).into()).into_iter().chain([Bytes::new()]);
    let mut connection = f.connect(DEFAULT, message(&[("day", Proto::String)])).await;
    let reply = connection.try_append(None, rows.collect()).await.unwrap();
    assert_eq!(Vec::from_iter(reply.row_errors.iter().map(|error| error.index)), [0, 3]);
}

#[tokio::test]
async fn a_decorator_picks_a_nearby_day_of_an_ingestion_time_table() {
    let f = Fixture::with("(id INT64) PARTITION BY _PARTITIONDATE");
    let today = f.sandbox.now().date_naive();
    let append = async |day: chrono::NaiveDate| {
        let stream = format!("{TABLE}${}/streams/_default", day.format("%Y%m%d"));
        f.connect_ids(&stream)
            .await
            .try_append(None, ids([1]))
            .await
            .map(outcome)
            .map_err(|status| status.code())
    };
    let earlier = today - Days::new(30);
    assert_eq!(append(earlier).await, Ok(Ok(None)));
    assert_eq!(append(today - Days::new(32)).await, Err(Code::InvalidArgument));
    assert_eq!(append(today + Days::new(18)).await, Err(Code::InvalidArgument));
    assert_eq!(
        f.sql("SELECT *, _PARTITIONDATE AS day FROM d.t"),
        [json!({"id": 1, "day": earlier.to_string()})]
    );

    for layout in ["", "PARTITION BY day", "PARTITION BY TIMESTAMP_TRUNC(_PARTITIONTIME, HOUR)"] {
        f.sql(&format!("CREATE OR REPLACE TABLE d.t (id INT64, day DATE) {layout}"));
        assert_eq!(append(today).await, Err(Code::InvalidArgument), "{layout}");
    }
}
