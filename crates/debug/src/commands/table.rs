//! The commands with their help, and those of them that are about the debugger itself.

use super::{
    Shell, breakpoints, examine, find, info, printing, running, say_table, shared, source, split, stack, threads,
};
use crate::error::{Result, bail, say};
use crate::session::{Code, Stride, Trigger};
use crate::symbols::Place;

pub struct Command {
    /// Its own, then its abbreviations.
    pub names: &'static [&'static str],
    pub habit: Habit,
    pub arguments: &'static str,
    /// The first line is for the list of commands.
    pub help: &'static str,
    pub run: fn(&mut Shell, &str) -> Result,
}

/// What an empty line does after a command, and whether the command moves the program.
#[derive(Clone, Copy)]
pub enum Habit {
    Once,
    Repeats,
    /// It repeats without its arguments.
    GoesOn,
    /// It runs the program, and repeats.
    Moves,
    /// It starts or ends the program, once.
    Starts,
}

macro_rules! commands {
    ($($($name:ident)|+ $arguments:literal, $habit:ident, $run:expr, $help:literal;)*) => {
        &[$(Command { names: &[$(stringify!($name)),+], habit: Habit::$habit, arguments: $arguments, help: $help, run: $run }),*]
    };
}

pub const COMMANDS: &[Command] = commands! {
    run | r "[ARGS]", Starts, running::run,
        "Start the program anew.\nA shell expands ARGS, which may redirect input and output and are kept for later runs.";
    start "[ARGS]", Starts, running::start, "Start the program, and stop in its first kernel.";
    continue | c | cont "[N]", Moves, running::resume, "Go on, and let the current breakpoint pass N - 1 times.";
    step | s "[N]", Moves, |shell, times| running::step(shell, Stride::Line { enters: true }, times),
        "Run to another line, entering calls.\nThe focus moves, with the up to 128 threads that run together with it. \
         Other threads move\nonly while it waits for them. Functions of the toolkit are stepped over.";
    next | n "[N]", Moves, |shell, times| running::step(shell, Stride::Line { enters: false }, times),
        "Run to another line, stepping over calls.";
    stepi | si "[N]", Moves, |shell, times| running::step(shell, Stride::Instruction { enters: true }, times),
        "Run one PTX instruction.";
    nexti | ni "[N]", Moves, |shell, times| running::step(shell, Stride::Instruction { enters: false }, times),
        "Run one PTX instruction, stepping over a call.";
    finish | fin "", Moves, running::finish, "Run until the selected frame returns, and show its result.";
    until | u | advance "[PLACE]", Moves, running::until,
        "Run to a later line, or to PLACE, unless the frame returns first.";
    kill | k "", Starts, running::kill, "End the program.";
    break | b | br "[PLACE] [if CONDITION]", Once, |shell, text| breakpoints::set(shell, text, false),
        "Stop at a line or function.\nPLACE is LINE, FILE:LINE, +OFFSET, or the name of a kernel or device function. \
         The program\nstops once for all threads of a block that come there together and meet the CONDITION.";
    tbreak | tb "[PLACE] [if CONDITION]", Once, |shell, text| breakpoints::set(shell, text, true),
        "Like `break`, for one stop.";
    watch "EXPRESSION [if CONDITION]", Once, |shell, text| breakpoints::watch(shell, text, false, true),
        "Stop when a thread changes this memory.\nThe address is worked out once. Shared memory is that of the focus's block.";
    rwatch "EXPRESSION [if CONDITION]", Once, |shell, text| breakpoints::watch(shell, text, true, false),
        "Stop when a thread reads this memory.";
    awatch "EXPRESSION [if CONDITION]", Once, |shell, text| breakpoints::watch(shell, text, true, true),
        "Stop when a thread reads or writes this memory.";
    condition "NUMBER [CONDITION]", Once, breakpoints::condition, "Give a breakpoint a condition, or remove it.";
    ignore "NUMBER COUNT", Once, breakpoints::ignore, "Let a breakpoint pass so many times.";
    delete | d "[NUMBER]...", Once, breakpoints::delete, "Delete these breakpoints, or all.";
    clear "[PLACE]", Once, breakpoints::clear, "Delete the breakpoints at a place.";
    disable | dis "[NUMBER]...", Once, |shell, text| breakpoints::enable(shell, text, false),
        "Switch these breakpoints off, or all.";
    enable "[NUMBER]...", Once, |shell, text| breakpoints::enable(shell, text, true), "Switch these breakpoints on, or all.";
    backtrace | bt | where "[full] [N]", Repeats, stack::backtrace, "Show the focus's calls, inlined ones included.";
    frame | f "[LEVEL]", Repeats, stack::frame, "Select a frame, or show the selected one.";
    up "[N]", Repeats, |shell, text| stack::shift(shell, text, true), "Select the caller.";
    down "[N]", Repeats, |shell, text| stack::shift(shell, text, false), "Select the callee.";
    thread | t "[X[,Y[,Z]]]", Repeats, threads::thread,
        "Move the focus to a thread of its block.\nOne number alone is a linear index.";
    block "[X[,Y[,Z]]]", Repeats, threads::block,
        "Move the focus to a block.\nBlocks run one after another. One that has not started is first run to where the focus is.";
    cuda "[block B] [thread T] [warp W] [lane L]", Repeats, threads::cuda, "Move the focus, as in cuda-gdb.";
    list | l "[PLACE[,LINE] | -]", GoesOn, source::list, "Show source lines.";
    disassemble | disas "", Repeats, source::disassemble, "Show the PTX around the next instruction.";
    print | p | inspect | call "[/FORMAT] EXPRESSION", Repeats, printing::print,
        "Show a value.\nExpressions are those of C, with `a[0]@4` for four elements, `$1` for an earlier value, `$r5` for \
         a PTX\nregister, `threadIdx` and its kin, and `a[i, j]` for numba's arrays.\nFORMAT is x, z, o, t, d, u, c, a \
         (an address), or r for a numba array's own members.";
    lanes "[/FORMAT] EXPRESSION", Repeats, printing::lanes, "Show a value in each lane of the focus's warp.";
    ptype "EXPRESSION | TYPE", Repeats, printing::ptype, "Show a type with its members.";
    whatis "EXPRESSION", Repeats, printing::whatis, "Show a type's name.";
    x "[/COUNT FORMAT SIZE] ADDRESS", GoesOn, examine::examine,
        "Show memory, as in `x/4dw out`.\nFORMAT is x, z, o, t, d, u, c, f, a or s, and SIZE is b, h, w or g. ADDRESS may \
         be generic, or an\noffset into shared, local or constant memory.";
    display "[/FORMAT] [EXPRESSION]", Once, printing::display, "Show a value at each stop.";
    undisplay "[NUMBER]...", Once, printing::undisplay, "Stop showing these, or all.";
    shared | layout "", Repeats, shared::draw, "Draw the shared memory of the focus's block.";
    info | i "WHAT", Repeats, info, "Show variables, registers, threads or breakpoints; see `help info`.";
    set "[var] NAME = VALUE | print elements N | print pretty | args ARGS", Once, set, "Change a variable, a register or a setting.";
    echo "TEXT", Once, echo, "Show text, in which \\n ends a line.";
    help | h "[COMMAND]", Once, help, "List the commands, or explain one.";
    quit | q | exit "", Starts, quit, "End the program and the debugger.";
};

pub const INFOS: &[Command] = commands! {
    locals "", Repeats, |shell, _| info::variables(shell, false), "The selected frame's local variables.";
    args "", Repeats, |shell, _| info::variables(shell, true), "Its parameters.";
    registers | r "[NAME]...", Repeats, info::registers, "Its PTX registers, or all that it has written.";
    frame | f | line | source "", Repeats, |shell, _| stack::frame(shell, ""), "Its place.";
    threads | warps | lanes "", Repeats, threads::list, "Where the threads of the running blocks are.";
    kernel | kernels | blocks "", Repeats, threads::kernel, "The running launch.";
    shared "", Repeats, shared::draw, "The shared memory of the focus's block.";
    breakpoints | b | watchpoints "", Repeats, breakpoints::list, "The breakpoints and watchpoints.";
    display "", Repeats, printing::list_displays, "What is shown at each stop.";
};

/// Scripts for gdb often set these. Here they are always as those scripts want them.
const IDLE_SETTINGS: [&str; 6] = ["pagination", "confirm", "height", "width", "breakpoint", "style"];

fn info(shell: &mut Shell, text: &str) -> Result {
    match split(text) {
        ("", _) => help(shell, "info"),
        ("cuda", rest) => info(shell, rest),
        (word, rest) => (find(INFOS, word, "info ")?.run)(shell, rest),
    }
}

fn set(shell: &mut Shell, text: &str) -> Result {
    let (word, rest) = split(text);
    match (word, split(rest)) {
        ("args", _) => shell.session.invocation.shell_words = Some(rest.to_owned()),
        ("print", ("elements", limit)) => {
            let limit = if limit == "unlimited" { 0 } else { super::count(&shell.session.inspector(), limit, 0)? };
            shell.style.limit = if limit == 0 { 1 << 20 } else { limit };
        }
        ("print", ("pretty", value)) => shell.style.is_pretty = value != "off",
        ("cuda", ("break_on_launch", "application" | "all")) => {
            shell.session.breakpoints.add(Trigger::Code(Code::new(Place::AnyKernel)), None)?;
        }
        ("var" | "variable", _) => _ = shell.session.inspector().evaluate_text(rest)?,
        _ if text.contains('=') => _ = shell.session.inspector().evaluate_text(text)?,
        _ if IDLE_SETTINGS.contains(&word) => {}
        _ => bail!("There is no setting \"{text}\".  Try \"help set\"."),
    }
    Ok(())
}

fn echo(_: &mut Shell, text: &str) -> Result {
    say!("{}", text.strip_suffix("\\n").unwrap_or(text).replace("\\n", "\n"));
    Ok(())
}

fn quit(shell: &mut Shell, _: &str) -> Result {
    shell.is_done = true;
    Ok(())
}

fn help(_: &mut Shell, text: &str) -> Result {
    let commands = match split(text).0 {
        "" => COMMANDS,
        word => match find(COMMANDS, word, "")? {
            Command { names: ["info", ..], .. } => INFOS,
            Command { names, arguments, help, .. } => {
                say!("{}\n{help}", format!("{} {arguments}", names.join(", ")).trim_end());
                return Ok(());
            }
        },
    };
    let family = if text.is_empty() { "" } else { "info " };
    let row = |own: &Command| vec![format!("{family}{}", own.names.join(", ")), own.help.lines().take(1).collect()];
    say_table(&commands.iter().map(row).collect::<Vec<_>>());
    Ok(())
}
