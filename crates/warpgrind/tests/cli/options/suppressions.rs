//! Writing suppressions, and living with them.

use super::{PROGRAM, Project, kinds_in};
use crate::fixture;
use crate::support::{self, CPU, Run};

const OVERRUN: &str = "[[suppression]]\nkind = 'out-of-bounds'\nframes = ['fill']\nreason = 'a test'\n";

#[test]
fn what_is_generated_suppresses_those_findings_and_no_others() {
    for project in Project::on_both_engines() {
        let bugs = "warning overrun undefined race mask huge streams leak";
        let (run, before) = project.report("--gen-suppressions known.toml", bugs);
        run.expect(1, &["added 8 suppressions to `known.toml`"]);

        let (run, after) = project.report("--suppressions known.toml --deny-warnings", bugs);
        run.expect(0, &["8 findings were suppressed", "0 errors, 0 warnings"]);
        assert_eq!(kinds_in(&after["suppressed"]), kinds_in(&before["findings"]));
        assert!(!run.stderr.contains("unused") && !run.stderr.contains("error["), "{}", run.stderr);

        assert_eq!(project.kinds("--suppressions known.toml", "overrun spill local"), "out-of-bounds uninitialized");
    }
}

#[test]
fn generating_adds_to_a_file_and_spoils_no_other() {
    let project = Project::new(CPU);
    project.write("known.toml", OVERRUN);
    project.run("--gen-suppressions known.toml", "overrun spill").expect(1, &["added 1 suppression to"]);
    assert!(project.read("known.toml").starts_with(OVERRUN));
    project.run("--suppressions known.toml --gen-suppressions known.toml", "overrun spill").expect(0, &["added 0"]);

    project.write("notes.txt", "precious");
    project.run("--gen-suppressions notes.txt", "overrun").expect(125, &["notes.txt:1: ", "takes a new file"]);
    assert_eq!(project.read("notes.txt"), "precious");
    project.run("--gen-suppressions missing/known.toml", "").expect(125, &["cannot write suppressions"]);
}

#[test]
fn suppressed_findings_and_unused_suppressions_are_accounted_for() {
    let project = Project::new(CPU);
    let others = [OVERRUN.replace("fill", "gone"), OVERRUN.replace("out-of-bounds", "data-race")];
    project.write("known.toml", OVERRUN.to_owned() + &others.concat());
    let (run, report) = project.report("--suppressions known.toml --check memory", "overrun overrun");
    run.expect(0, &["1 finding was suppressed", "unused suppression at known.toml:5: a test"]);
    let origin = |line| serde_json::json!({"file": "known.toml", "line": line, "reason": "a test"});
    assert_eq!((&report["suppressed"][0]["suppression"], &report["suppressed"][0]["count"]), (&origin(1), &2.into()));
    assert_eq!(report["unused_suppressions"], serde_json::json!([origin(5)]));
}

#[test]
fn a_bad_file_is_refused_before_the_run() {
    let project = Project::new(CPU);
    project.write("known.toml", OVERRUN.replace("reason", "why"));
    for (file, phrase) in [("known.toml", "known.toml:4: `why`"), ("absent", "cannot read"), ("/dev/zero", "16 MiB")] {
        let run = project.run(&format!("--suppressions {file}"), "distance");
        run.expect(125, &[phrase]);
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn files_are_read_as_people_save_them() {
    let xml = "<?xml version='1.0'?>\n<ComputeSanitizerOutput>\n<!-- größer -->\n<record><kind>Api</kind>\n<what>\n\
               <api>\n  cudaMalloc\n</api></what></record></ComputeSanitizerOutput>\n";
    let savings: [fn(String) -> Vec<u8>; 3] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in savings {
        let project = Project::new(CPU);
        project.write("warpgrind.toml", save("suppressions = [\n'já známé/a b.toml',\n'já známé/c.xml']\n".into()));
        project.write("já známé/a b.toml", save(OVERRUN.replace("a test", "größer")));
        project.write("já známé/c.xml", save(xml.into()));
        let (run, report) = project.report("", "overrun huge");
        run.expect(0, &["2 findings were suppressed"]);
        assert_eq!([0, 1].map(|index| &report["suppressed"][index]["suppression"]["reason"]), ["größer"; 2]);
    }
}

#[test]
fn records_of_compute_sanitizer_suppress_what_they_describe() {
    let host = format!(
        "<hostStack><frame><module>.*libcuda.so.*</module></frame><frame><func>cuda.*</func></frame>\
         <frame><func>main</func><module>{}</module></frame></hostStack>",
        PROGRAM.display()
    );
    let side = |direction| format!("<direction>{direction}</direction><where><func>exchange</func></where>");
    let records = [
        "<kind>Api</kind><what><api>cudaMalloc</api><error>cudaErrorMemoryAllocation</error><result>2</result></what>",
        "<kind>Initcheck</kind><where><func>count(const int *, int *)</func><path>.*bugs.cu</path></where>",
        "<kind>InitcheckApiError</kind>",
        &format!(
            "<kind>Analysis</kind><what><source>{}</source><destination>{}</destination></what>",
            side("Write"),
            side("Read")
        ),
    ];
    let records = records.map(|inside| format!("<record>{inside}{host}</record>")).concat();
    for project in Project::on_both_engines() {
        project.write("known.supp", format!("<ComputeSanitizerOutput>{records}</ComputeSanitizerOutput>"));
        let (_, report) = project.report("--suppressions=known.supp", "huge warning undefined race local");
        assert_eq!(kinds_in(&report["suppressed"]), "api-error uninitialized uninitialized data-race");
        assert_eq!(kinds_in(&report["findings"]), "uninitialized");
    }
}

#[test]
fn a_suppressed_finding_fails_no_test_and_can_still_be_expected() {
    let project = Project::new(CPU);
    project.write("known.toml", OVERRUN.replace("frames = ['fill']", "kernel = 'fill'"));
    let suite = support::repository().join(fixture("python/suite.py"));
    let mut command = project.command("--suppressions known.toml");
    command.arg(support::python()).args(["-B", "-m", "pytest", "-p", "no:cacheprovider"]).arg(suite);
    let run = Run::of(command.args(["-k", "same_overrun or passed_as_expected"]));
    run.expect(0, &["1 finding was suppressed", "1 finding was expected"]);
    assert!(run.stdout.contains("3 passed"), "{}", run.stdout);
}
