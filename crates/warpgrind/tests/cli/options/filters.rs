//! Choosing launches, and denying what would otherwise pass.

use super::{Project, kinds_in};
use crate::support::CPU;

#[test]
fn kernels_are_chosen_by_name() {
    for project in Project::on_both_engines() {
        for filter in [
            "--kernel-name spill",
            "--kernel-name=kns=spi",
            "--kernel-name kne=_Z5spillPi --kernel-name kne=fill",
            "--kernel-name regex=[a-z]{5,6}Pi",
            "--kernel-name-exclude kns=other,kns=fill",
            "--kernel-name *ill --kernel-name-exclude f*",
        ] {
            let (run, report) = project.report(filter, "overrun spill overrun");
            run.expect(1, &["`spill(int*)` was launched", "1 error, 0 warnings; 1 launch checked, 2 unchecked"]);
            assert_eq!(report["unchecked"][0]["kernel"], "fill(int*)", "{filter}");
        }
    }
}

#[test]
fn launches_are_counted_among_the_chosen_kernels() {
    for project in Project::on_both_engines() {
        let bugs = "overrun spill fill overrun";
        project.run("--launch-skip 1 --launch-count 2", bugs).expect(1, &["1 error", "2 launches checked, 2 unch"]);
        project.run("--kernel-name fill -s 1 -c 1", bugs).expect(0, &["1 launch checked, 3 unchecked"]);
        project.run("--launch-skip=4 --launch-count=0", bugs).expect(0, &["the filters left out every launch"]);
    }
}

#[test]
fn a_launch_that_is_left_out_causes_no_false_alarm() {
    for project in Project::on_both_engines() {
        for (left_out, bugs) in [
            ("fill", "fill count"),
            ("fill", "graph"),
            ("make_block", "heap"),
            ("use_block", "heap"),
            ("fill", "streams"),
        ] {
            let run = project.run(&format!("--kernel-name-exclude {left_out}"), bugs);
            run.expect(0, &["0 errors, 0 warnings; 1 launch checked, 1 unchecked"]);
        }
    }
}

#[test]
fn a_graph_can_be_updated_from_one_in_which_other_launches_are_checked() {
    for project in Project::on_both_engines() {
        project.run("--launch-skip 3", "graph graph").expect(0, &["1 launch checked, 3 unchecked"]);
    }
}

#[test]
fn on_the_cpu_it_hides_no_other_launchs_bug() {
    let project = Project::new(CPU);
    assert_eq!(project.kinds("--launch-skip 1", "fill count undefined"), "uninitialized");
    assert_eq!(project.kinds("--launch-skip 1", "local local"), "uninitialized");
}

#[test]
fn warnings_can_be_denied() {
    let project = Project::new(CPU);
    project.run("", "warning").expect(0, &["0 errors, 1 warning"]);
    let (run, report) = project.report("--deny-warnings --error-exitcode 5", "warning");
    run.expect(5, &["`--deny-warnings` makes an error", "1 error, 0 warnings"]);
    assert_eq!(kinds_in(&report["findings"]), "uninitialized");
    project.run("--deny-warnings", "fill").expect(0, &[]);
}

#[test]
fn unchecked_launches_can_be_denied() {
    let project = Project::new(CPU);
    project.run("--deny-unchecked", "fill").expect(0, &[]);
    project.run("--deny-unchecked --launch-skip 1", "fill fill").expect(0, &[]);
    for nothing_checked in ["--kernel-name typo", "--check none"] {
        let run = project.run(&format!("--deny-unchecked {nothing_checked}"), "fill");
        run.expect(1, &["1 launch ran unchecked, and `--deny-unchecked` is on"]);
    }
}
