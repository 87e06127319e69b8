//! `warpgrind.toml`.

use super::{PROGRAM, Project};
use crate::support::{CPU, Run};

#[test]
fn the_nearest_file_gives_options_and_the_command_line_wins() {
    let project = Project::new(CPU);
    let text = "error-exitcode = 9\ndeny-warnings = true\nreport = 'out.json'\n\n\
                [[suppression]]\nkind = 'leak'\nreason = 'freed at exit'\n";
    project.write("warpgrind.toml", text);
    project.write("build/other.toml", "error-exitcode = 4");
    let in_build = |options, bugs: [&str; 2]| {
        Run::of(project.command(options).current_dir(project.folder.path().join("build")).arg(&*PROGRAM).args(bugs))
    };
    in_build("", ["warning", "leak"]).expect(9, &["the options in `../warpgrind.toml`", "1 finding was suppressed"]);
    assert!(project.read("out.json").contains("uninitialized"));
    in_build("--error-exitcode 3", ["warning", "leak"]).expect(3, &[]);
    in_build("--deny-warnings=no", ["warning", "leak"]).expect(0, &[]);
    in_build("--no-config", ["warning", "leak"]).expect(1, &["1 error, 1 warning"]);
    in_build("--config other.toml", ["warning", "leak"]).expect(4, &[]);
    // Another repository has nothing to do with it.
    project.write("build/.git", "");
    in_build("", ["warning", "leak"]).expect(1, &[]);
}

#[test]
fn an_unknown_key_is_refused_with_its_line() {
    let project = Project::new(CPU);
    project.write("warpgrind.toml", "seed = 1\nlaunch_skip = 2\n");
    project.run("", "").expect(125, &["warpgrind.toml:2: there is no option `launch_skip`", "write `launch-skip`"]);
}
