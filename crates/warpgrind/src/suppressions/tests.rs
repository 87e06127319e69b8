use proptest::prelude::*;
use report::{ApiError, Frame, Related, Role};

use super::*;
use crate::mutation;

const TOML: &str = r#"version = 1

[[suppression]]
kind = ["out-of-bounds", "leak"]
frames = ["ns::load at src/k.cu:5", "...", "fill*"]
kernel = "fill"
message = "write*"
reason = "known"
"#;

const XML: &str = r#"<?xml version="1.0" encoding="utf-8"?>
<ComputeSanitizerOutput>
  <!-- It tries again with less. -->
  <record>
    <kind>Api</kind>
    <what><api>cuda.*</api><error>cudaErrorMemoryAllocation</error><result>2</result></what>
    <hostStack>
      <saveLocation>error</saveLocation>
      <frame><pc>0x44</pc><module>/usr/lib/libcuda.so.1</module></frame>
      <frame><func>libcudart_static_4d8b</func><module>/build/app</module></frame>
      <frame><func>cudaError cudaMalloc&lt;int&gt;(int**, unsigned long)</func></frame>
      <frame><func>void reserve&lt;int&gt;(int **)</func><path>/src/app.cu</path><line>999</line></frame>
      <frame><func>main</func><module>.*/app</module></frame>
      <frame><func>__libc_start_main</func></frame>
      <frame><func>_start</func></frame>
    </hostStack>
  </record>
</ComputeSanitizerOutput>
"#;

fn parse(text: &str) -> Result<Vec<Suppression>, String> {
    read(&TextFile::new(Path::new("f"), text.to_owned())).map_err(|failure| failure.message)
}

fn covers(text: &str, finding: &Finding) -> bool {
    parse(text).unwrap().iter().any(|suppression| suppression.matches(&Subject::new(finding)))
}

fn record(inside: &str) -> String {
    format!("<ComputeSanitizerOutput><record>{inside}</record></ComputeSanitizerOutput>")
}

fn on_host(functions: &[&str]) -> Vec<Frame> {
    let frame = |name: &&str| Frame { binary: Some("/build/app".into()), ..Frame::device(*name, "/src/app.cu", 9, 0) };
    functions.iter().map(frame).collect()
}

fn overrun() -> Finding {
    let frames = [
        ("atomicAdd(int*, int)", "/usr/include/atomics.h", 1),
        ("ns::load<int>(int*)", "/a b/src/k.cu", 5),
        ("step()", "/a b/src/k.cu", 6),
        ("fill(int*)", "/a b/src/k.cu", 7),
    ];
    let stack = frames.map(|(function, file, line)| Frame::device(function, file, line, 0)).to_vec();
    Finding { kernel: Some("_Z4fillPi".into()), ..Finding::error(Kind::OutOfBounds, "write of 4 bytes", stack) }
}

fn failed_allocation() -> Finding {
    let message = "`cudaMalloc` failed: out of memory (CUDA_ERROR_OUT_OF_MEMORY)";
    let names = vec!["CUDA_ERROR_OUT_OF_MEMORY".into(), "cudaErrorMemoryAllocation".into()];
    let finding = Finding::error(Kind::ApiError, message, on_host(&["reserve<int>(int**)", "setup()", "main"]));
    Finding { error: Some(ApiError { code: 2, names }), ..finding }
}

fn race() -> Finding {
    let other = Related::new(Role::OtherAccess, "", vec![Frame::device("put(int)", "k.cu", 3, 0)]);
    let stack = vec![Frame::device("get(int)", "k.cu", 8, 0)];
    Finding { related: vec![other], ..Finding::error(Kind::DataRace, "read of 4 bytes races with a write", stack) }
}

#[test]
fn every_part_of_a_rule_must_match() {
    assert!(covers(TOML, &overrun()));
    for (part, other) in [
        ("out-of-bounds", "misaligned"),
        ("ns::load", "ns::lo"),
        ("src/k.cu", "rc/k.cu"),
        (":5", ":6"),
        (r#""...", "#, ""),
        (r#""fill""#, r#""fil""#),
        ("write*", "read*"),
    ] {
        assert!(!covers(&TOML.replace(part, other), &overrun()), "{other}");
    }
}

#[test]
fn frames_begin_at_the_innermost_or_at_the_users_own_and_fit_either_side_of_a_race() {
    let rule = |frames: &str| format!("[[suppression]]\nkind = '*'\nreason = 'x'\nframes = [{frames}]");
    for frames in ["'atomicAdd', 'load'", "'load', 'step()'", "'* at k.cu'", "'...', 'fill', '...'"] {
        assert!(covers(&rule(frames), &overrun()), "{frames}");
    }
    for frames in ["'step'", "'load', 'fill'", "'...', 'fill', '*'"] {
        assert!(!covers(&rule(frames), &overrun()), "{frames}");
    }
    assert_eq!(["'get'", "'put'", "'get', 'put'"].map(|frames| covers(&rule(frames), &race())), [true, true, false]);

    let deep = Finding { stack: vec![Frame::device("f", "", 0, 0); 60], ..overrun() };
    assert!(!covers(&rule(&("'...', 'f', ".repeat(30) + "'g'")), &deep));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, expected) in [
        (TOML.replace("\"known\"", "' '"), "f:3: this suppression has no `reason`"),
        (TOML.replace("kind =", "# "), "f:3: this suppression has no `kind`"),
        (TOML.replace("leak", "leek"), "f:4: `kind`: there is no kind `leek`"),
        (TOML.replace("frames", "frame"), "f:5: `frame`: there is no such key"),
        (TOML.replace("\"fill\"", "1"), "f:6: `kernel`: expected a string"),
        (TOML.replace("suppression", "suppress"), "f:3: unknown key `suppress`"),
        (TOML.replace("= 1", "= 2"), "f:1: this release"),
        ("[[suppression]]\nkind = '*'\nreason = 'x'".into(), "f:1: this suppression would hide every finding"),
        (XML.replace("<kind>Api</kind>", ""), "f:4: this record has no `kind`"),
        (XML.replace(">2<", ">two<"), "f:4: its `result` is not a number"),
        (XML.replace("</what>", "</which>"), "f:6: "),
        ("\n<valgrindoutput/>".into(), "f:2: the outermost element"),
        ("<!DOCTYPE a [<!ENTITY b 'c'>]><a/>".into(), "f:1: "),
        ("<a>".repeat(100_000), "f:1: "),
    ] {
        let error = parse(&text).err().unwrap_or_default();
        assert!(error.starts_with(expected), "{error} is not {expected}");
    }
}

#[test]
fn a_record_of_a_call_is_compared_without_nvidias_frames() {
    assert!(covers(XML, &failed_allocation()));
    assert_eq!(parse(XML).unwrap()[0].origin.reason, "It tries again with less.");
    for (part, other) in [
        (">Api<", ">Initcheck<"),
        ("cuda.*", "cuda"),
        ("MemoryAllocation", "InvalidValue"),
        (">2<", ">1<"),
        ("cudaMalloc&", "cudaFree&"),
        ("reserve", "release"),
        ("/src/app.cu", "/src/other.cu"),
        (".*/app", ".*/other"),
        (">_start<", ">setup<"),
    ] {
        assert!(!covers(&XML.replace(part, other), &failed_allocation()), "{other}");
    }
    let by_text = |text: &str| record(&format!("<kind>Api</kind><what><text>{text}</text></what>"));
    let whole = "Program hit cudaErrorMemoryAllocation (error 2) due to out of memory on CUDA API call to cudaMalloc.";
    let results = [whole, ".*out of memory.*", ".*invalid.*"].map(|text| covers(&by_text(text), &failed_allocation()));
    assert_eq!(results, [true, true, false]);
}

#[test]
fn a_record_of_a_race_needs_both_sides() {
    let side = |(tag, direction, function)| {
        format!("<{tag}><direction>{direction}</direction><where><func>{function}</func></where></{tag}>")
    };
    let fits = |source: (_, _), destination: (_, _)| {
        let sides = [("source", source.0, source.1), ("destination", destination.0, destination.1)].map(side);
        covers(&record(&format!("<kind>Analysis</kind><what>{}</what>", sides.concat())), &race())
    };
    assert!(fits(("Write", "put"), ("Read", "g.t")) && fits(("Read", "get(int)"), (".*", "put")));
    assert!(!fits(("Write", "put"), ("Write", "get")) && !fits(("Write", "put"), ("Read", "put")));
}

#[test]
fn a_record_of_an_uninitialized_read_names_the_load() {
    let load = Related::new(Role::Origin, "", vec![Frame::device("get(int)", "k.cu", 3, 0)]);
    let used = Finding { kind: Kind::Uninitialized, ..overrun() };
    let traced = Finding { related: vec![load], ..used.clone() };
    let at =
        |name, line| record(&format!("<kind>Initcheck</kind><where><func>{name}</func><line>{line}</line></where>"));
    assert_eq!([at("get", 3), at("get", 4), at("fill", 7)].map(|text| covers(&text, &traced)), [true, false, false]);
    assert_eq!([at("fill", 1), at("get", 3)].map(|text| covers(&text, &used)), [true, false]);
}

proptest! {
    #![proptest_config(mutation::seeded(400))]

    #[test]
    fn a_damaged_file_gives_suppressions_or_a_complaint(bytes in prop_oneof![mutation::of(TOML), mutation::of(XML)]) {
        match TextFile::read_from(Path::new("f"), &bytes[..]).and_then(|file| read(&file)) {
            Ok(all) => for finding in [overrun(), failed_allocation(), race()] {
                let subject = Subject::new(&finding);
                prop_assert!(all.iter().all(|own| !own.matches(&subject) || !own.origin.reason.is_empty()));
            },
            Err(failure) => prop_assert!(failure.message.starts_with("f:") && !failure.cure.is_empty()),
        }
    }

    #[test]
    fn what_is_generated_suppresses_its_finding_and_no_other_kind(
        kind in prop::sample::select(&Kind::ALL[..]),
        words in prop::collection::vec(r#"(at|\.\.\.|[ :/1a*?`"\\<(é\n\x00\x7f]){0,7}"#, 1..8),
    ) {
        let stack = words[1..].chunks_exact(2).map(|pair| Frame::device(&pair[0], &pair[1], 1, 0)).collect();
        let finding = Finding::error(kind, &words[0], stack);
        let text = generate::table(&finding);
        prop_assert!(covers(&text, &finding), "{text}");
        let other = Finding { kind: if kind == Kind::Leak { Kind::ApiError } else { Kind::Leak }, ..finding };
        prop_assert!(!covers(&text, &other));
    }
}
