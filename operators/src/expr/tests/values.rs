//! What each operator and function gives.

use super::{check, equals, mentions, value};

const RECORD: &str = r#"{"n": 7, "zero": 0, "price": 150.50, "sent": "150.50", "nil": null,
    "id": 9007199254740993, "sum": 1234567890123456.78, "max": 9223372036854775807,
    "min": -9223372036854775808, "tenth": 0.1, "debt": -0.25, "sci": 1.5E3, "huge": 1e999999999,
    "tiny": 1e-999999999, "beyond": 1e99999999999999999999, "s": "Añejo", "pad": "  x ",
    "quote": "a\"b\n\u00e9", "yes": true, "no": false, "t": "2023-10-25T12:00:00.123Z",
    "naive": "2023-10-25 12:00:00", "secs": 1698235200, "nine": "9", "ten": "10", "like": "A%o",
    "o": {"k": {"x": 1}, "two words": 2}, "list": [10, {"k": 20}, [30]], "none": []}"#;

#[track_caller]
fn gives(table: &str) {
    check(table, |expr| value(expr, RECORD), equals);
}

#[test]
fn numbers_are_exact() {
    gives(
        "id + 1 => 9007199254740994
        id = 9007199254740992 => false
        sum + 0.01 => 1234567890123456.79
        sum > 1234567890123456.77 => true
        tenth + 0.2 = 0.3 => true
        max + 1 => 9223372036854775808
        -min => 9223372036854775808
        abs(min) => 9223372036854775808
        min % -1 => 0
        div(min, -1) => 9223372036854775808
        max * max => 85070591730234615847396907784232501249
        price * 2 => 301.00
        debt - 0.5 => -0.75
        sci + 0 => 1500
        1 + n * 2 - 3 => 12
        (1 + n) * 2 => 16
        n - 2 - 1 => 4
        n / 2 => 3.5
        n / 7 => 1.0
        zero / 1e30 => 0.0
        2 / (n - 4) => 0.66666666666666666666666666666666666667
        -n % 4 => -3
        mod(price, 7) => 3.50
        div(-n, 2) => -3
        round(price) => 151
        round(debt, 1) => -0.3
        round(price, -2) => 200
        round(price, -999999999999) => 0
        round(price, 999999999999) => 150.50
        floor(debt) => -1
        ceil(debt) => 0
        ceil(tenth) => 1
        floor(max + 1.5) => 9223372036854775808
        coalesce(huge, 0) => 1e999999999
        huge IS NULL => false",
    );
}

#[test]
fn a_number_sent_as_a_string_acts_as_the_number() {
    gives(
        "sent > 99 => true
        sent = price => true
        sent * 2 => 301.00
        sent IN (1, 150.5) => true
        n IN ('7', '8') => true
        sent BETWEEN 99 AND 200 => true
        round(sent) => 151
        greatest(nine, ten, 5) => 10
        nine < ten => false",
    );
}

#[test]
fn null_follows_three_valued_logic() {
    gives(
        "nil > 1 => null
        nil + 1 => null
        NOT nil => null
        nil AND no => false
        nil AND yes => null
        nil OR yes => true
        nil OR no => null
        nil IS NULL => true
        gone IS NOT NULL => false
        nil IS TRUE => false
        nil IS NOT FALSE => true
        no IS FALSE => true
        nil IS DISTINCT FROM gone => false
        n IS DISTINCT FROM NULL => true
        n IS NOT DISTINCT FROM 7.0 => true
        n IN (1, NULL) => null
        n IN (NULL, 7) => true
        n NOT IN (1, NULL) => null
        n NOT IN (3, 1, 2) => true
        nil IN (1) => null
        n BETWEEN nil AND 3 => false
        n NOT BETWEEN 7 AND 7 => false
        s || nil => null
        greatest(n, nil) => null
        lower(nil) => null
        substr(s, 1, nil) => null
        coalesce(gone, nil, n, n / zero) => 7
        ifnull(nil, 'x') => \"x\"
        nullif(n, 7) => null
        nullif(n, nil) => 7
        n / nullif(zero, 0) => null
        if(nil, 1, 2) => 2
        if(zero = 0, 0, n / zero) => 0
        CASE WHEN n > 9 THEN 1 WHEN n > 5 THEN 2 ELSE 3 END => 2
        CASE n WHEN 1 THEN 1 END => null
        CASE s WHEN 'Añejo' THEN o.k END => {\"x\": 1}",
    );
}

#[test]
fn strings_count_characters() {
    gives(
        r#"upper(s) => "AÑEJO"
        LOWER(s) => "añejo"
        length(s) => 5
        length(quote) => 5
        quote || '''' => "a\"b\né'"
        trim(pad) => "x"
        trim(s, 'oA') => "ñej"
        substr(s, 2, 2) => "ñe"
        substr(s, -2) => "jo"
        substr(s, 0, 1) => "A"
        substr(s, min, max) => "Añejo"
        substr(upper(s), 9) => ""
        concat(s, '-', n, yes) => "Añejo-7true"
        replace(s, 'ñ', 'nn') => "Annejo"
        replace(s, '', 'x') => "Añejo"
        starts_with(s, 'Añ') => true
        ends_with(s, 'J') => false
        least(s, 'B') => "Añejo"
        s IN ('z', 'Añejo', 'B') => true
        s LIKE 'A_e%' => true
        s LIKE 'a%' => false
        s LIKE 'A.ejo' => false
        s NOT LIKE 'ñ' => true
        s ILIKE 'aÑ%' => true
        s LIKE like => true
        quote LIKE 'a%é' => true
        like LIKE 'A\%o' => true
        s LIKE 'A!%o' ESCAPE '!' => false
        regexp_contains(t, '^\d{4}-') => true"#,
    );
}

#[test]
fn times_compare_as_instants() {
    gives(
        r#"epoch_ms(t) => 1698235200123
        timestamp('2023-10-25 14:00:00+02') => "2023-10-25T12:00:00Z"
        timestamp(naive || 'Z') => "2023-10-25T12:00:00Z"
        timestamp_seconds(secs + 0.5) => "2023-10-25T12:00:00.500Z"
        timestamp_millis(-n) => "1969-12-31T23:59:59.993Z"
        epoch_ms(timestamp_micros(1999)) => 1
        date(t) => "2023-10-25"
        date('2023-10-25T23:00:00-05:00') => "2023-10-26"
        date(t) = '2023-10-25' => true
        date(t) > DATE '2023-10-24' => true
        t > TIMESTAMP '2023-10-25 13:00:00+02' => true
        t > TIMESTAMP '2023-10-25' => true
        t > '2023-10-25T12:00:00Z' => true
        t IN ('2023-10-25T14:00:00.123+02:00', 'x') => true"#,
    );
}

#[test]
fn casts_convert_or_give_null_when_safe() {
    gives(
        r#"CAST(price AS STRING) => "150.50"
        CAST(o.k AS STRING) => "{\"x\": 1}"
        CAST(sent AS INT64) => 151
        CAST(sent AS FLOAT64) => 150.50
        CAST(yes AS int) => 1
        CAST('TRUE' AS BOOL) => true
        CAST(zero AS BOOLEAN) => false
        CAST(t AS DATE) => "2023-10-25"
        nine::INT64 => 9
        SAFE_CAST(s AS NUMERIC) => null
        SAFE_CAST(huge AS NUMERIC) => null
        SAFE_CAST(max + 1 AS INT64) => null
        TRY_CAST(naive AS TIMESTAMP) => null
        SAFE_CAST('NaN' AS NUMERIC) => null
        SAFE_CAST('1_0' AS NUMERIC) => null
        SAFE_CAST('1.+5' AS NUMERIC) => null
        SAFE_CAST('1,5' AS NUMERIC) => null
        SAFE_CAST(' -.5 ' AS NUMERIC) => -0.5"#,
    );
}

#[test]
fn paths_reach_into_objects_and_arrays() {
    gives(
        r#"o.k.x => 1
        o.`two words` => 2
        "o"['two words'] => 2
        list[0] + list[1].k + list[2][0] => 60
        list[3] => null
        n.x => null
        array_length(list) => 3
        array_length(none) => 0"#,
    );
}

#[test]
fn a_mismatch_names_the_field_the_value_and_the_cure() {
    let table = r#"s > 0 => dead letter: --select: in `s > 0`, `s` is "Añejo": ~ SAFE_CAST
        n + s => `s` is "Añejo": a number is needed
        s IN (1, 2) => `s` is "Añejo": a number is needed
        n = 'x' => `n` is 7 ~ CAST(… AS STRING)
        n = yes => `n` is 7 and `yes` is true ~ CAST(… AS BOOL)
        n AND yes => `n` is 7: true or false is needed
        lower(n) => `n` is 7 ~ CAST(… AS STRING)
        n LIKE '7' => `n` is 7 ~ CAST(… AS STRING)
        list = 1 => `list` is [10, ~ a[0]
        s || o => `o` is { ~ a.b
        n / zero => `zero` is 0: division by zero ~ nullif
        n % zero => division by zero
        SAFE_CAST(n / zero AS INT64) => division by zero
        huge > 0 => `huge` is 1e999999999 ~ 1,000 digits
        tiny + 1 => 1,000 digits
        beyond + 1 => 1,000 digits
        n * 1e999 * 1e999 => 1,000 digits
        epoch_ms(secs) => `secs` is 1698235200 ~ timestamp_seconds
        timestamp(ten) => timestamp_seconds
        epoch_ms(naive) => a time with a zone
        t = DATE '2023-10-25' => date(…)
        timestamp_seconds(secs * 1000) => years 1 to 9999
        substr(s, tenth) => a whole number
        substr(s, 1, -n) => cannot be negative
        array_length(o) => an array is needed
        regexp_contains(s, s || '(') => the pattern is not valid
        CAST(s AS BOOL) => SAFE_CAST"#;
    check(table, |expr| value(expr, RECORD), mentions);
}

#[test]
fn hostile_text_is_bounded() {
    let record = format!(r#"{{"s": "{}", "n": "{}"}}"#, "a".repeat(20_000), "9".repeat(1 << 20));
    assert_eq!(value(&format!("s LIKE '{}b'", "%a".repeat(30)), &record), "false");
    let table = "replace(s, 'a', s) => 16 MiB
        s LIKE s => 1,000 bytes
        n + 1 => 999… ~ 1,000 digits";
    check(table, |expr| value(expr, &record), mentions);
}
