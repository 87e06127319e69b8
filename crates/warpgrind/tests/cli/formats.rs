//! The files of `--report`, as a schema validator, an XML parser and a browser see them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{self, CPU, GPU, Run, warpgrind};
use crate::{OVERRUN, USUAL_FLAGS, build, driver_api_program, fixture, scripted_program};

const EXTENSIONS: [&str; 4] = ["json", "sarif", "xml", "html"];
const HOSTILE: &str = "</script><img src=x onerror=alert(1)>]]>&amp;'{0}é";

pub fn bugs() -> PathBuf {
    build("bugs", &[&fixture("reports/bugs.cu")], &format!("{USUAL_FLAGS} -ldl"))
}

/// A tool that `scripts/test` names in a variable, having warned if there is none.
pub fn optional_tool(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from)
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))).unwrap()
}

/// One report in each format.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.0.path().join("my report").with_extension(extension)
    }

    fn warpgrind(&self) -> Command {
        let mut command = warpgrind();
        EXTENSIONS.iter().for_each(|extension| _ = command.arg("--report").arg(self.path(extension)));
        command.args(CPU);
        command
    }

    /// SARIF has passed its schema by then.
    fn read<const N: usize>(&self, extensions: [&str; N]) -> [Value; N] {
        let mut reader = Command::new(support::python());
        reader.current_dir(support::repository()).arg(fixture("reports/read.py"));
        let run = Run::of(reader.args(extensions.map(|extension| self.path(extension))));
        run.expect(0, &[]);
        serde_json::from_str::<Vec<Value>>(&run.stdout).unwrap().try_into().unwrap()
    }

    fn page(&self) -> Option<Value> {
        let [page] = optional_tool("TEST_BROWSER").map(|_| self.read(["html"]))?;
        let expected = json!({"requests": 1, "complaints": [], "handlers": [], "deadLinks": 0, "overflow": 0});
        expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&page[name], value, "{name}"));
        Some(page)
    }
}

fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// Left, top, right and bottom of each.
fn boxes(list: &Value) -> Vec<[f64; 4]> {
    serde_json::from_value(list.clone()).expect("each shape has a colour")
}

#[test]
fn one_run_gives_every_format() {
    let files = Files::new();
    Run::of(files.warpgrind().arg(bugs()).args(["warning", "edge", "both-ends", "race"]))
        .expect(1, &["3 errors, 1 warning"]);
    let [sarif, junit] = files.read(["sarif", "xml"]);

    let (run, kinds) = (&sarif["runs"][0], json!(["uninitialized", "out-of-bounds", "out-of-bounds", "data-race"]));
    assert_eq!(each(&run["results"], "/ruleId"), kinds);
    assert_eq!(each(&run["results"], "/level"), json!(["warning", "error", "error", "error"]));
    let (race, rules) = (&run["results"][3], &run["tool"]["driver"]["rules"]);
    assert_eq!(rules[race["ruleIndex"].as_u64().unwrap() as usize]["id"], "data-race");
    let place = &run["results"][1]["locations"][0]["physicalLocation"];
    assert!(place["artifactLocation"]["uri"].as_str().unwrap().ends_with(&fixture("reports/bugs.cu")));
    assert_eq!((&place["region"]["startLine"], &place["region"]["startColumn"]), (&json!(8), &json!(5)));
    assert_eq!(run["invocations"][0]["executionSuccessful"], true);

    let suite = &junit["children"][0];
    assert_eq!([&suite["tests"], &suite["failures"], &suite["errors"]], ["5", "3", "0"]);
    let types = json!([null, "out-of-bounds", "out-of-bounds", "data-race", null]);
    assert_eq!(each(&suite["children"], "/children/0/type"), types);

    let Some(page) = files.page() else { return };
    assert_eq!(page["title"], "3 errors, 1 warning · bugs · warpgrind");
    let (edge, both_ends) = (&page["findings"][0], &page["findings"][1]);
    assert_eq!(page["findings"][2]["marked"], "out[threadIdx.x] = tile[63 - threadIdx.x]");
    let (objects, accesses) = (boxes(&both_ends["objects"]), boxes(&both_ends["accesses"]));
    assert!((accesses[0][0] - objects[0][2]).abs() < 1.0, "the first write begins where the object ends");
    assert!(accesses[1][2] < objects[1][0] - 1.0, "the second lies before it");
    let (guilty, innocent) = (boxes(&edge["guilty"]), boxes(&edge["innocent"]));
    assert_eq!((guilty.len(), innocent.len()), (8, 8));
    for (guilty, innocent) in guilty.iter().zip(&innocent) {
        let cells = (innocent[2] - innocent[0]) / (guilty[2] - guilty[0]);
        assert!(guilty[0] > innocent[0] && cells.round() == 15.0, "only the last column is guilty");
    }
}

#[test]
fn json_says_which_bytes_and_threads_are_guilty() {
    for (engine, blocks, threads) in [(CPU, "3,7,11", "15,31,47,63,79,95,111,127"), (GPU, "3-11", "0-127")] {
        let (_, report) = Run::with_report(engine, &[bugs().to_str().unwrap(), "edge", "both-ends"]);
        let [edge, both_ends] = &report.findings[..] else { panic!("{:?}", report.findings) };
        let map = edge.evidence.threads.as_ref().unwrap();
        assert_eq!((map.grid_size, map.block_size, map.exact), ([4, 3, 1], [16, 8, 1], engine == CPU));
        assert_eq!((&*map.blocks.to_string(), &*map.threads.to_string()), (blocks, threads));
        let spans: Vec<_> =
            both_ends.evidence.accesses.iter().map(|own| (own.start..own.end, own.object_size)).collect();
        // The GPU engine has one tally for the three launches.
        let expected = if engine == CPU { vec![(256..416, 256), (-32..-16, 256)] } else { vec![(-32..416, 256)] };
        assert_eq!((spans, both_ends.count), (expected, 12));
    }
}

#[test]
fn source_and_names_stay_text() {
    let files = Files::new();
    let folder = files.0.path().join("<b>a & 'b' 100%#?é");
    let (source, image) = (folder.join("]]>.cu"), files.0.path().join("hostile.ptx"));
    fs::create_dir(&folder).unwrap();
    fs::write(&source, format!("// <!--\n// {HOSTILE}\nput(\"{HOSTILE}\x1b[31m\0\u{ffff}\");\n")).unwrap();
    let ptx = fs::read_to_string(build("overrun.ptx", &[OVERRUN], "-arch=sm_90 -ptx -lineinfo")).unwrap();
    let original = support::repository().join(OVERRUN);
    fs::write(&image, ptx.replace(original.to_str().unwrap(), source.to_str().unwrap())).unwrap();
    let program = files.0.path().join("<i>\"app\"\x01");
    fs::copy(driver_api_program(), &program).unwrap();
    Run::of(files.warpgrind().arg(&program).arg(&image)).expect(1, &["error[out-of-bounds]"]);

    assert_eq!(read_json(&files.path("json"))["findings"][0]["stack"][0]["file"], source.to_str().unwrap());
    let [sarif, junit] = files.read(["sarif", "xml"]);
    let place = &sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    let uri = place["artifactLocation"]["uri"].as_str().unwrap();
    assert!(uri.ends_with("/%3Cb%3Ea%20%26%20%27b%27%20100%25%23%3F%C3%A9/%5D%5D%3E.cu"), "{uri}");
    assert!(place["region"]["snippet"]["text"].as_str().unwrap().contains(HOSTILE));
    let case = &junit["children"][0]["children"][0];
    assert_eq!([&case["file"], &case["classname"]], [source.to_str().unwrap(), "warpgrind.<i>\"app\"␁"]);
    assert!(case["children"][0]["text"].as_str().unwrap().contains(HOSTILE));

    let Some(page) = files.page() else { return };
    let text = page["text"].as_str().unwrap();
    for shown in [&format!("put(\"{HOSTILE}␛[31m␀"), "// <!--", source.to_str().unwrap(), "<i>\"app\"␁"] {
        assert!(text.contains(shown), "{shown} is missing from:\n{text}");
    }
    assert!(!page["elements"].as_array().unwrap().iter().any(|name| name == "img" || name == "script" || name == "b"));
}

#[test]
fn the_files_are_whole_however_the_run_ends() {
    // Whom the signal goes to: the whole group, as from a terminal, or warpgrind alone, which then cannot finish.
    for (last_line, signal, is_group) in [("abort", 0, false), ("", libc::SIGINT, true), ("", libc::SIGKILL, false)] {
        let files = Files::new();
        let mut command = files.warpgrind();
        command.arg(scripted_program()).process_group(0).env("TMPDIR", files.0.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        writeln!(input, "overrun\n{last_line}").unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        let id = child.id() as libc::pid_t;
        // SAFETY: `kill` touches no memory, and the child, which leads its own group, has not been reaped.
        unsafe { libc::kill(if is_group { -id } else { id }, signal) };
        child.wait().unwrap();

        let finished = signal != libc::SIGKILL;
        let (json, [sarif, junit]) = (read_json(&files.path("json")), files.read(["sarif", "xml"]));
        assert_eq!(json["exit_status"], if finished { 1 } else { 125 });
        assert_eq!(sarif["runs"][0]["results"].as_array().unwrap().len(), usize::from(finished));
        assert_eq!(sarif["runs"][0]["invocations"][0]["executionSuccessful"], finished);
        assert_eq!([&junit["failures"], &junit["errors"]], if finished { ["1", "0"] } else { ["0", "1"] });
        let page = fs::read_to_string(files.path("html")).unwrap();
        assert!(page.ends_with("</html>\n") && page.contains(if finished { "<h1>1 error" } else { "is incomplete" }));
    }
}

#[test]
fn a_failed_program_fails_its_test_case_without_a_finding() {
    let files = Files::new();
    for (line, status) in [("fit", 0), ("fail", 7)] {
        let script = format!("echo {line} | {}", scripted_program().display());
        Run::of(files.warpgrind().args(["sh", "-c", &script])).expect(status, &[]);
        let [junit] = files.read(["xml"]);
        assert_eq!([&junit["tests"], &junit["failures"]], ["1", if status == 0 { "0" } else { "1" }]);
    }
}

#[test]
fn any_other_name_gets_json_even_if_the_program_deletes_it() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("rm plain && exec {} race", bugs().display());
    let names = ["--report", "plain", "--report", "100%.txt", "--report", "/dev/stdout"];
    let run = Run::of(warpgrind().current_dir(&folder).args(CPU).args(names).args(["sh", "-c", &script]));
    let printed: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(printed["findings"][0]["kind"], "data-race");
    assert_eq!(["plain", "100%.txt"].map(|name| read_json(&folder.path().join(name))), [printed.clone(), printed]);
}

#[test]
fn each_path_that_cannot_be_written_is_refused_before_the_run() {
    for bad in
        ["missing/a.html", "missing/%p.json", "missing/%q{UNSET}/a.xml", ".", "/dev/null/a.sarif", "%q{", "app.py"]
    {
        let folder = tempfile::tempdir().unwrap();
        let arguments = ["--report", "good.json", "--report", bad, "echo", "ran"];
        let run = Run::of(warpgrind().current_dir(&folder).args(CPU).args(arguments));
        run.expect(125, &[&format!("`{bad}`")]);
        assert_eq!(run.stdout, "");
    }
}
