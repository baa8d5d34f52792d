//! Traces, as people save them.

use super::*;

const CLEAN: &str = "submit,duration,cpus,queue,limit\n0,5400,2,a,7200\n60,90,1,b,\n120,3600,4,a,1800\n";

fn replay(trace: impl AsRef<[u8]>, settings: Value) -> Result<(String, String), String> {
    let source = json!({"requests": {"cpu": 1}, "trace": with(json!({"file": "t.txt"}), settings)});
    let scenario = scenario(json!({"jobs": [source]}));
    offline("simulate s.json -o csv", &[("s.json", scenario.as_bytes()), ("t.txt", trace.as_ref())])
}

#[test]
fn every_format_and_habit_reads_like_a_clean_file() {
    let (clean, _) = replay(CLEAN, json!({})).unwrap();
    let ends = Vec::from_iter(
        starts(&clean).iter().map(|run| format!("{} {}", text(&run["endedSeconds"]), text(&run["ending"]))),
    );
    assert_eq!(ends, ["5400 Finished", "150 Finished", "7200 OutOfTime"]);
    let utf16 = |text: String| {
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect::<Vec<_>>()
    };
    let others: [(&[u8], Value); 9] = [
        (b"\xef\xbb\xbfJobs of June;;;;\r\n\r\nSubmit Time;DURATION; CPUs ;Queue;Time Limit\r\n;;;;\r\n\
           01.06.2026 12:02;3600,0;4;A;1800\r\n# checked\r\n2026-06-01T14:00:00+02:00;01:30:00;2;a;2h\r\n1780315260;90;1.0;team/b;NA", json!({})),
        (&utf16(CLEAN.replace(',', "\t")), json!({})),
        (b"# submit,duration,cpus,queue,limit,note\r0,5400,2,a,7200,\"x,\ry\"\r60,90,1,b\r120,3600,4,a,1800,\r", json!({})),
        (b"in,took,n,who,most\n0,90,2,x,120\nin,took,n,who,most\n1,1.5,1,y,0\n2,60,4,x,30\n",
         json!({"unit": "1m", "queues": {"x": "a", "y": "b"}, "columns": {"submit": "in", "duration": "took", "pods": "n", "queue": "who", "timeLimit": "most"}})),
        (b"submit start end cpus team limit\n0 10 5410 2 a 7200\n60 60 150 1 b -1\n120 400 4000 4 a 1800\n", json!({})),
        (b"; Computer: a, b\n1 0 5 5400 2 -1 -1 2 7200 -1 1 7 1 1 1 1 -1 -1\n2 60 0 90 -1 -1 -1 1 -1 -1 1 7 2 1 1 1 -1 -1\n\
           3 61 0 -1 -1 -1 -1 1 -1 -1 5 7 2 1 1 1 -1 -1\n4 120 0 3600 4 -1 -1 4 1800 -1 1 7 1 1 1 1 -1 -1\n", json!({"queues": {"1": "a", "2": "b"}})),
        (b"JobID|JobName|Account|Submit|Start|Elapsed|Timelimit|AllocTRES|\n\
           7|\"x|a|2026-06-01T12:00:00|2026-06-01T12:00:09|01:30:00|02:00:00|billing=9,cpu:a=1,cpu:b=1,node=1|\n\
           7.batch|batch|a|2026-06-01T12:00:09|2026-06-01T12:00:09|01:30:00||cpu=2|\n\
           8_1|y|b|2026-06-01T12:01:00|2026-06-01T12:01:00|01:30|UNLIMITED|cpu=1|\n\
           9|z|b|2026-06-01T12:01:30|None|00:00:00|1-00:00:00||\n\
           10|w|a|2026-06-01T12:02:00|2026-06-01T12:02:00|0-01:00:00|30:00|cpu=4|\n", json!({})),
        (b"Account              Submit ElapsedRaw TimelimitRaw NCPUS \n------- ------------------- ---------- ------------ ----- \n\
           \x20     a 2026-06-01T12:00:00       5400          120     2 \n\
           \x20     b 2026-06-01T12:01:00         90                  1 \n\
           \x20     a 2026-06-01T12:02:00       3600           30     4 \n", json!({})),
        (b"sep=;\n\"submit\";\"duration\";\"cpus\";\"queue\";\"limit\"\n\"0\";5400;2;\"a\";7200\n60;90;1;b;\n120;3600;4;a;1800\n\n\n", json!({})),
    ];
    for (trace, settings) in others {
        let (printed, remarks) = replay(trace, settings).unwrap();
        assert!(printed == clean && !remarks.contains("warning"), "{}", String::from_utf8_lossy(trace));
    }
}

#[test]
fn a_row_that_cannot_be_read_is_named_by_line_and_column_and_never_dropped_in_silence() {
    for (row, expected) in [
        ("6/1/26 12:00,5,1,a,", "t.txt:7: column 1 (submit) has \"6/1/26 12:00\", which is no time"),
        ("1780315260000,5,1,a,", "t.txt:7: column 1 (submit) has \"1780315260000\", which is out of range"),
        ("1,-5,1,a,", "t.txt:7: column 2 (duration) has \"-5\", which is no length of time"),
        ("1,1e999,1,a,", "t.txt:7: column 2 (duration) has \"1e999\""),
        ("1,5", "t.txt:7: column 3 (cpus) has nothing"),
        ("1,5,1.5,a,", "t.txt:7: column 3 (cpus) has \"1.5\", which is no number of pods"),
        ("1,5,1,c,", "t.txt:7: column 4 (queue) has \"c\", which is no LocalQueue"),
        ("1,5,000,1,a,9", "t.txt:7: column 6 has no title"),
        ("1,5,1,a,\"9\n2,5,1,a,9", "t.txt:7: column 5 opens a quote"),
    ] {
        let trace = format!("{CLEAN}\n# more\n{row}\n");
        assert_contains(&replay(&trace, json!({})).unwrap_err(), &format!("error: {expected}"));
        let (printed, warnings) = replay(&trace, json!({"skipUnreadable": true})).unwrap();
        assert_contains(&warnings, &format!("warning: {expected}"));
        assert_eq!(starts(&printed).len(), 3);
    }
    assert_contains(&replay("a,b\n1,2\n", json!({})).unwrap_err(), "none of its first lines has titles");
    assert_contains(
        &replay(CLEAN.replace("cpus", "nodes"), json!({})).unwrap_err(),
        "name that in trace.columns.pods",
    );
    assert_contains(
        &replay(CLEAN, json!({"columns": {"pods": "cpu"}})).unwrap_err(),
        "did you mean \"cpus\"?",
    );
}

#[test]
fn what_is_left_out_or_looks_wrong_is_told() {
    let trace = "JobID,Submit,End,Elapsed,Account\n1.head,0,9,9,a\n2.head,1780315200,9,9,a\n2.0,1780315200,9,9,a\n\
                 3,1780315200,Unknown,9,a\n#N/A,1780315200,9,9,a\n# the end\n";
    let (_, remarks) = replay(trace, json!({})).unwrap();
    for told in [
        "has 2 jobs",
        "1 row beginning with #",
        "1 row for steps",
        "1 row for jobs that never ran",
        "for 20605d12h after the earliest 1 job",
    ] {
        assert_contains(&remarks, told);
    }
}

#[test]
fn unread_columns_and_a_spreadsheets_days_are_pointed_out() {
    let (_, remarks) =
        replay("submit,duration,team,width\n46174.5,9,a,4\n46175.25,9,a,8\n", json!({})).unwrap();
    assert_contains(&remarks, "and one pod each. Not read: width.");
    assert_contains(&remarks, "warning: t.txt: its times of submission are read as seconds");
}
