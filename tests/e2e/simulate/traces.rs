//! Reading job traces in the formats that Slurm, other schedulers and spreadsheets produce.

use super::*;

const CLEAN: &str = "submit,duration,cpus,queue,limit\n0,5400,2,a,7200\n60,90,1,b,\n120,3600,4,a,1800\n";

fn replay(trace: impl AsRef<[u8]>, settings: Value) -> Result<(String, String), String> {
    let source = json!({"requests": {"cpu": 1}, "trace": with(json!({"file": "t.txt"}), settings)});
    replay_source(source, trace.as_ref())
}

fn replay_source(source: Value, trace: &[u8]) -> Result<(String, String), String> {
    let scenario = scenario(json!({"jobs": [source]}));
    offline("simulate s.json -o csv", &[("s.json", scenario.as_bytes()), ("t.txt", trace)])
}

#[test]
fn every_format_and_dialect_reads_like_a_clean_file() {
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
        let (printed, warnings) = replay(trace, settings).unwrap();
        assert!(printed == clean && !warnings.contains("warning"), "{}", String::from_utf8_lossy(trace));
    }
}

#[test]
fn a_row_that_cannot_be_read_is_named_by_line_and_column_and_never_dropped_in_silence() {
    for (row, expected) in [
        ("6/1/26 12:00,5,1,a,", "t.txt:7: column 1 (submit) has \"6/1/26 12:00\", which is not a time"),
        ("1780315260000,5,1,a,", "t.txt:7: column 1 (submit) has \"1780315260000\", which is out of range"),
        ("1,-5,1,a,", "t.txt:7: column 2 (duration) has \"-5\", which is not a length of time"),
        ("1,1e999,1,a,", "t.txt:7: column 2 (duration) has \"1e999\""),
        ("1,5", "t.txt:7: column 3 (cpus) has nothing"),
        ("1,5,1.5,a,", "t.txt:7: column 3 (cpus) has \"1.5\", which is not a number of pods"),
        ("1,5,1,c,", "t.txt:7: column 4 (queue) has \"c\", which is not a LocalQueue"),
        ("1,5,000,1,a,9", "t.txt:7: column 6 has no title"),
        ("1,5,1,a,\"9\n2,5,1,a,9", "t.txt:7: column 5 opens a quote"),
    ] {
        let trace = format!("{CLEAN}\n# more\n{row}\n");
        assert_fails(replay(&trace, json!({})), &format!("error: {expected}"));
        let (printed, warnings) = replay(&trace, json!({"skipUnreadable": true})).unwrap();
        assert_contains(&warnings, &format!("warning: {expected}"));
        assert_eq!(starts(&printed).len(), 3);
    }
    assert_fails(replay("a,b\n1,2\n", json!({})), "none of its first lines has titles");
    assert_fails(replay(CLEAN.replace("cpus", "nodes"), json!({})), "name that in trace.columns.pods");
    assert_fails(replay(CLEAN, json!({"columns": {"pods": "cpu"}})), "did you mean \"cpus\"?");
}

#[test]
fn skipped_and_suspicious_rows_are_reported() {
    let trace = "JobID,Submit,End,Elapsed,Account\n1.head,0,9,9,a\n2.head,1780315200,9,9,a\n2.0,1780315200,9,9,a\n\
                 3,1780315200,Unknown,9,a\n#N/A,1780315200,9,9,a\n# the end\n";
    let (_, warnings) = replay(trace, json!({})).unwrap();
    for expected in [
        "has 2 jobs",
        "1 row beginning with #",
        "1 row for steps",
        "1 row for jobs that never ran",
        "for 20605d12h after the earliest 1 job",
    ] {
        assert_contains(&warnings, expected);
    }
}

#[test]
fn unread_columns_and_a_spreadsheets_days_are_pointed_out() {
    let (_, warnings) =
        replay("submit,duration,team,width\n46174.5,9,a,4\n46175.25,9,a,8\n", json!({})).unwrap();
    assert_contains(&warnings, "and one pod each. Not read: width.");
    assert_contains(&warnings, "warning: t.txt: its times of submission are read as seconds");
}

/// Replays a trace, and returns the CPUs and seconds of each job. `@` in the trace is replaced by a timestamp.
fn jobs_of(trace: &str) -> Result<Vec<(u64, u64)>, String> {
    let trace = trace.replace('@', "2026-06-01T12:00:00");
    let source = json!({"requests": {"cpu": 1}, "queue": "a", "trace": {"file": "t.txt"}});
    let (printed, _) = replay_source(source, trace.as_bytes())?;
    let number = |run: &Value, title: &str| text(&run[title]).parse::<u64>().unwrap();
    let job = |run| (number(run, "pods"), number(run, "endedSeconds") - number(run, "startedSeconds"));
    Ok(starts(&printed).iter().map(job).collect())
}

const RULED: &str = "JobID                     Submit    JobName    CPUTime    Elapsed      NCPUS  Timelimit \n\
                     ------------ ------------------- ---------- ---------- ---------- ---------- ---------- \n";

#[test]
fn no_cell_of_slurms_is_read_under_the_wrong_title() {
    for trace in [
        "JobID|Submit|Elapsed|JobName|NNodes|NCPUS|\n1|@|01:00:00|a|b|1|4|\n",
        "JobID|Submit|Elapsed|JobName|NNodes|NCPUS|\n1|@|01:00:00|7|2|1|4|\n",
        "JobID|Submit|Elapsed|Constraints|NNodes|NCPUS|MaxRSS\n1|@|01:00:00|intel|amd|1|4|\n",
        "JobID|Submit|Elapsed|NCPUS|SubmitLine\n1|@|01:00:00|4|sbatch --wrap a | b || c\n",
        "Constraints|Elapsed|JobID|JobName|NCPUS|Submit|SubmitLine|User\na|b|01:00:00|1|c|2|4|@|d|e|ann\n",
        "JobID|JobName|Submit|Elapsed|NCPUS\n1|a|@|01:00:00|4|\n",
        "JobID^|^JobName^|^Submit^|^Elapsed^|^NCPUS\n1^|^a|b^|^@^|^01:00:00^|^4\n",
        "JobID\x1fSubmit\x1fElapsed\x1fNCPUS\n1\x1f2026/06/01-12:00:00\x1f01:00:00\x1f4\n",
        "name,submit,duration,cpus\nx,0,3600,4,\n",
        &format!("{RULED}1            @          a 10-16:00:00   01:00:00          4 14-00:00:+ \n"),
        &format!("{RULED}1            @    größe   04:00:00   01:00:00          4 Partition+ \n"),
        &format!("{RULED}1            @      größe   04:00:00   01:00:00          4\n"),
    ] {
        assert_eq!(jobs_of(trace), Ok(vec![(4, 3600)]), "{trace}");
    }
    for (trace, cause) in [
        ("JobID|Submit|Elapsed|JobName|NCPUS|Comment\n1|@|01:00:00|a|2|4|b\n", "without JobName, Comment"),
        ("JobID|Submit|Elapsed|NCPUS|SubmitLine\n1|@|01:00:00|4|a\nb\n", "has a line break"),
        ("JobID|Submit|Elapsed|NCPUS|State\n1|@|01:00:00|12", "column 5 (State) is missing"),
        ("submit,duration,cpus,state\n0,5,1,done\n0,5,12", "the file ends in column 3"),
        ("JobID,Submit,Elapsed,NodeList,NNodes,NCPUS,\n1,@,01:00:00,n[1,3],2,4,\n", "column 8 has no title"),
        ("submit,name,duration,cpus,note\n0,a,5,1,\n0,b,1,5,1,\n", "column 6 has no title"),
        ("submit,duration,cpus,note\n0,5,1,\n0,1,200,4,\n", "column 5 has no title"),
        ("JobID|Submit|Elapsed|NCPUS\n1|@|01:00:00|0.01K\n", "--units"),
        ("{\"jobs\": []}", "it is JSON"),
        (&format!("{RULED}1          @          a   04:00:00   01:00:00          4\n"), "do not lie under"),
        (&format!("{RULED}12345678_10+ @      batch   04:00:00   01:00:00          4\n"), "cut short"),
    ] {
        assert_fails(jobs_of(trace), cause);
    }
    let cut_account = "JobID|Account|Submit|Elapsed|NCPUS\n1|astrophys+|0|60|1\n";
    assert_fails(replay(cut_account, json!({})), "cut short");
}

#[test]
fn only_whole_jobs_that_ended_are_replayed_and_each_once() {
    let swf = |id, submit, seconds, status| {
        format!("{id} {submit} 0 {seconds} 4 -1 -1 4 -1 -1 {status} 1 1 1 1 1 -1 -1")
    };
    for trace in [
        "job_id,submit,elapsed,ncpus\n1,@,3600,4\n1.batch,@,3600,4\n1.0,@,60,4\n".into(),
        "JobID,Submit,Elapsed,NCPUS\n1.0,@,01:00:00,4\n,@,01:00:00,0\n".into(),
        "User|Submit|Elapsed|NCPUS\nann|@|01:00:00|4\n|@|01:00:00|4\n".into(),
        "JobID|Submit|Elapsed|NCPUS\n1|@|01:00:00|4\nJobID|Submit|Elapsed|NCPUS\n1|@|01:00:00|4\n".into(),
        "JobID|Submit|Elapsed|NCPUS|State\n1|@|01:00:00|4|CANCELLED by 7\n2|@|00:05:00|1|RUNNING\n\
         3|@|00:00:00|1|PENDING\n4|@|00:00:00|1|CANCELLED by 7\n"
            .into(),
        "submit,start,end,cpus\n0,0,3600,4\n0,,,1\n0,0,NaT,1\n".into(),
        [swf(1, 0, "3600", 1), swf(1, 0, "600", 2), swf(1, -1, "3000", 3), swf(2, 0, "-1.00", 5)].join("\n"),
        swf(1, 0, "3600", 1) + " 1 more words\n",
    ] {
        assert_eq!(jobs_of(&trace), Ok(vec![(4, 3600)]), "{trace}");
    }
    // HTCondor numbers the jobs of one submission this way, so these rows are not Slurm steps.
    assert_eq!(jobs_of("job_id,submit,duration,cpus\n1.0,0,9,1\n1.1,0,9,1\n").unwrap().len(), 2);
    let (_, warnings) = replay("Submit|Elapsed|Account\n0|60|a\n", json!({})).unwrap();
    assert_contains(&warnings, "With no JobID, steps of jobs count as jobs");
}

#[test]
fn an_old_slurms_list_of_devices_counts_gpus() {
    let trace = "Submit|Elapsed|Account|AllocGRES\n0|60|a|gpu:2\n1|60|a|mic:1,gpu:v100:3\n2|60|a|\n";
    let (printed, _) = replay(trace, json!({"columns": {"pods": "AllocGRES"}})).unwrap();
    assert_eq!(Vec::from_iter(starts(&printed).iter().map(|run| text(&run["pods"]))), ["2", "3"]);
}
