use super::*;

fn read_all(bytes: impl Into<Vec<u8>>) -> Result<Vec<Record>> {
    let mut reader = Reader::new(std::io::Cursor::new(bytes.into()), Dialect::default())?;
    std::iter::from_fn(|| reader.read().transpose()).map(|row| Ok(row?.1)).collect()
}

fn record(key: &str, value: &str) -> Record {
    Record { key: key.into(), value: value.into(), ..Record::default() }
}

#[test]
fn files_as_people_save_them_give_the_same_records() {
    let utf16 =
        "\u{feff}key\tvalue\r\na\t1,5\r\nb\té\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let files = [
        "key,value\na,\"1,5\"\nb,é",
        "table, key, value\n0.0, a, \"1,5\"\n0, b, é",
        "\u{feff}Key;VALUE\r\n\r\na;1,5\r\n;\r\nb;é\r\n\r\n",
        "sep=;\nMy data\n\n\"Value\"; Key ;;\n1,5;a;;\né;b;;\n",
        "table|key|value|Expires At Ms\r0|a|1,5|\r|b|é|0\r",
        "\u{feff}{\"key\":\"a\",\"value\":\"1,5\"}\r\n\r\n {\"Key\":\"b\",\"value_base64\":\"w6k=\"}",
    ];
    for file in files.map(Vec::from).into_iter().chain([utf16.collect()]) {
        let records = read_all(file.clone()).unwrap();
        assert_eq!(records, [record("a", "1,5"), record("b", "é")], "{}", file.escape_ascii());
    }
}

#[test]
fn values_are_kept_exactly() {
    let csv = read_all("key,value\r\n007,\" a\r\n\r\n\"\"b\"\"\"\r\nempty,\r\n").unwrap();
    assert_eq!(csv, [record("007", " a\r\n\r\n\"b\""), record("empty", "")]);
    let json = read_all(r#"{"key": 1.50, "value": {"a": [1e3]}}"#).unwrap();
    assert_eq!(json, [record("1.50", r#"{"a": [1e3]}"#)]);
}

#[test]
fn unknown_fields_are_skipped_only_on_request() {
    for file in ["key,note,value\na,x,1\n", r#"{"key":"a","note":"x","value":"1"}"#] {
        assert!(format!("{:#}", read_all(file).unwrap_err()).contains("--ignore-unknown"));
        let mut reader =
            Reader::new(file.as_bytes(), Dialect { table: 3, ignore_unknown: true }).unwrap();
        assert_eq!(reader.read().unwrap().unwrap().1, Record { table: 3, ..record("a", "1") });
    }
}

#[test]
fn a_bad_line_is_named_by_number() {
    let cases: [(&[u8], &str); 11] = [
        (b"key,value\r\n\r\na,\"x\r\ny\"\r\nb,1,2\r\n", "line 5: column 3 has no name"),
        (b"key,value\na,1\nb,\"open\nc,3\n", "line 3: a quote is never closed"),
        (b"key,value\na\n", "line 2: there is no value"),
        (b"key,value\n,1\n", "line 2: the key has 0 bytes"),
        (b"key,value\na,caf\xe9\n", "line 2: the text is not UTF-8"),
        (b"key,value,ttl\n", "line 1: unknown field \"ttl\""),
        (b"\na,1\nb,2\n", "line 2: expected a JSON object, or a CSV header"),
        (b"key,value,expires_at_ms\na,1,1800000000\n", "line 2: expires_at_ms is 1800000000"),
        (b"{\"key\":\"a\",\"value\":\"\"}\n\n{\"key\":x}", "line 3: bad JSON"),
        (b"{\"key\":\"a\",\"value\":\"\",\"flags\":-1}", "line 1: flags is \"-1\""),
        (b"[\n{}\n]", "line 1: expected one JSON object a line"),
    ];
    for (file, start) in cases {
        let message = format!("{:#}", read_all(file).unwrap_err());
        assert!(message.starts_with(start), "{message:?} should start with {start:?}");
    }
}

#[test]
fn any_record_survives_export_and_import() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let top = if rng.bool() { 127 } else { 255 };
        let mut bytes = |least| (0..rng.usize(least..6)).map(|_| rng.u8(..=top)).collect();
        let (key, value) = (bytes(1), bytes(0));
        let expires_at_ms = rng.u64(1 << 40..);
        let record = Record { table: rng.u64(..), key, value, flags: rng.u32(..), expires_at_ms };
        let mut line = Vec::new();
        write(&mut line, &record).unwrap();
        assert_eq!(read_all(line).unwrap(), [record]);
    }
}

#[test]
fn damaged_files_never_panic() {
    let mut rng = fastrand::Rng::with_seed(2);
    let samples =
        ["key;value;flags\r\na;\"b\r\nc\";1\r\n", "{\"key\":\"a\",\"value_base64\":\"AA==\"}\n"];
    for round in 0..2000 {
        let mut file = Vec::from(samples[round % 2]);
        for _ in 0..rng.usize(1..4) {
            let (to, from) = (rng.usize(..file.len()), rng.usize(..file.len()));
            file[to] = if rng.bool() { file[from] } else { rng.u8(..) };
        }
        fuzz(&file);
    }
}
