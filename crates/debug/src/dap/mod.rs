//! The Debug Adapter Protocol, over a session.
//!
//! An editor's threads are those of the focus's block, numbered from 1. While no kernel is stopped there is one, which
//! stands for the program. Frames and variables get numbers that hold until the program runs again.

mod breakpoints;
mod transport;
mod variables;

use std::sync::mpsc::{RecvTimeoutError, TryRecvError};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};

use self::transport::Transport;
use crate::commands::Shell;
use crate::error::{Result, bail, error};
use crate::session::{Code, Invocation, Runner, Session, Stop, Stride, Trigger};
use crate::symbols::Place;
use crate::wire::Thread;

/// How often a stopped program's other threads have their output sent.
const OUTPUT_INTERVAL: Duration = Duration::from_millis(100);

struct Adapter<'a> {
    shell: Shell<'a>,
    transport: Transport,
    /// The program starts when both `launch` and `configurationDone` have come.
    is_launched: bool,
    is_configured: bool,
    is_running: bool,
    /// What the client counts lines and columns from.
    first_line: u32,
    first_column: u32,
    /// What a request has to announce after its response.
    events: Vec<(&'static str, Json)>,
    handles: Vec<variables::Handle>,
    /// The numbers that each request for breakpoints has made, by its source or its kind.
    breakpoints: FxHashMap<String, Vec<u32>>,
    /// Those that the client has been told are not placed yet.
    pending: Vec<u32>,
    /// The breakpoint for `stopOnEntry`.
    entry: Option<u32>,
    /// The finding that the program is stopped at.
    finding: Option<Box<report::Finding>>,
}

/// Serves one client. The invocation is used where its `launch` request names no program.
pub fn serve(runner: &mut dyn Runner, invocation: Invocation) -> std::io::Result<()> {
    let mut adapter = Adapter {
        shell: Shell::new(Session::new(runner, invocation)),
        transport: Transport::open()?,
        is_launched: false,
        is_configured: false,
        is_running: false,
        first_line: 1,
        first_column: 1,
        events: Vec::new(),
        handles: Vec::new(),
        breakpoints: FxHashMap::default(),
        pending: Vec::new(),
        entry: None,
        finding: None,
    };
    while !adapter.shell.is_done {
        let request = match adapter.is_running {
            true => adapter.transport.requests.try_recv().map_err(|error| error == TryRecvError::Disconnected),
            false => adapter
                .transport
                .requests
                .recv_timeout(OUTPUT_INTERVAL)
                .map_err(|error| error == RecvTimeoutError::Disconnected),
        };
        match request {
            Ok(request) => adapter.answer(request),
            Err(true) => break,
            Err(false) if adapter.is_running => adapter.poll(),
            Err(false) => {}
        }
        adapter.flush();
    }
    Ok(())
}

impl<'a> Adapter<'a> {
    fn answer(&mut self, request: serde_json::Result<Json>) {
        let request = match request {
            Ok(request) => request,
            Err(problem) => return eprintln!("warpgrind: a message from the editor is not JSON: {problem}"),
        };
        let command = request["command"].as_str().unwrap_or_default();
        let mut response = json!({"type": "response", "request_seq": request["seq"], "command": command});
        let result = self.handle(command, &request["arguments"]);
        response["success"] = result.is_ok().into();
        match result {
            Ok(body) => response["body"] = body,
            Err(error) => {
                response["message"] = error.0.as_str().into();
                response["body"] = json!({"error": {"id": 1, "format": error.0.replace(['{', '}'], ""), "showUser": matches!(command, "launch" | "configurationDone")}});
            }
        }
        self.transport.forward_output();
        self.transport.send(response);
    }

    fn flush(&mut self) {
        self.transport.forward_output();
        self.announce_placed();
        std::mem::take(&mut self.events).into_iter().for_each(|(name, body)| self.transport.event(name, body));
    }

    fn handle(&mut self, command: &str, arguments: &Json) -> Result<Json> {
        let by_instruction = arguments["granularity"] == "instruction";
        let stride = |enters| if by_instruction { Stride::Instruction { enters } } else { Stride::Line { enters } };
        match command {
            "initialize" => return Ok(self.initialize(arguments)),
            "setBreakpoints" => return self.set_line_breakpoints(arguments),
            "setFunctionBreakpoints" => return self.set_function_breakpoints(arguments),
            "dataBreakpointInfo" => return self.describe_data_breakpoint(arguments),
            "setDataBreakpoints" => return self.set_data_breakpoints(arguments),
            "setExceptionBreakpoints" => return Ok(json!({"breakpoints": []})),
            "threads" => return Ok(self.threads()),
            "stackTrace" => return self.stack_trace(arguments),
            "scopes" => return self.scopes(arguments),
            "variables" => return self.variables(arguments),
            "setVariable" => return self.set_variable(arguments),
            "evaluate" => return self.evaluate(arguments),
            "exceptionInfo" => return self.exception_info(),
            "launch" => self.launch(arguments)?,
            "configurationDone" => {
                self.is_configured = true;
                self.start()?;
            }
            "continue" if self.is_running => {}
            "continue" => self.go(Session::resume)?,
            "next" => self.step(arguments, stride(false))?,
            "stepIn" => self.step(arguments, stride(true))?,
            "stepOut" => self.step(arguments, Stride::Out)?,
            "pause" if self.is_running => self.shell.session.interrupt(),
            "pause" => {}
            "terminate" | "disconnect" => {
                self.shell.session.kill();
                (self.is_running, self.shell.is_done) = (false, command == "disconnect");
                self.events.push(("terminated", json!({})));
            }
            _ => bail!("warpgrind does not support the request \"{command}\"."),
        }
        Ok(if command == "continue" { json!({"allThreadsContinued": true}) } else { json!({}) })
    }

    fn initialize(&mut self, arguments: &Json) -> Json {
        [self.first_line, self.first_column] =
            ["linesStartAt1", "columnsStartAt1"].map(|name| (arguments[name] != false).into());
        self.events.push(("initialized", json!({})));
        json!({
            "supportsConfigurationDoneRequest": true,
            "supportsFunctionBreakpoints": true,
            "supportsConditionalBreakpoints": true,
            "supportsHitConditionalBreakpoints": true,
            "supportsDataBreakpoints": true,
            "supportsEvaluateForHovers": true,
            "supportsSetVariable": true,
            "supportsExceptionInfoRequest": true,
            "supportsSteppingGranularity": true,
            "supportsTerminateRequest": true,
        })
    }

    fn launch(&mut self, arguments: &Json) -> Result {
        let session = &mut self.shell.session;
        if let Some(folder) = arguments["cwd"].as_str() {
            std::env::set_current_dir(folder).map_err(|problem| error!("Cannot change to {folder}: {problem}."))?;
        }
        if let Some(program) = arguments["program"].as_str() {
            let words = items(&arguments["args"]).iter().map(text);
            session.invocation.command = [program.to_owned()].into_iter().chain(words).map(Into::into).collect();
        }
        if session.invocation.command.is_empty() {
            bail!("The launch configuration needs a \"program\".");
        }
        let variables = arguments["env"].as_object().into_iter().flatten();
        session.invocation.environment = variables.map(|(name, value)| (name.clone(), text(value))).collect();
        if arguments["stopOnEntry"] == true {
            let breakpoint = session.breakpoints.add(Trigger::Code(Code::new(Place::AnyKernel)), None)?;
            (breakpoint.is_temporary, self.entry) = (true, Some(breakpoint.number));
        }
        self.is_launched = true;
        self.start()
    }

    fn start(&mut self) -> Result {
        if !self.is_launched || !self.is_configured || self.shell.session.process_id().is_ok() {
            return Ok(());
        }
        self.go(|session| session.start().map(|()| None)).inspect_err(|_| self.events.push(("terminated", json!({}))))
    }

    fn step(&mut self, arguments: &Json, stride: Stride) -> Result {
        let focus = self.shell.session.view_of(self.thread(arguments)?)?;
        self.shell.session.set_focus(focus);
        self.go(|session| session.step(stride))
    }

    /// `act` sets the program going.
    fn go(&mut self, act: impl FnOnce(&mut Session<'a>) -> Result<Option<Stop>>) -> Result {
        let stop = act(&mut self.shell.session)?;
        (self.is_running, self.finding) = (true, None);
        self.handles.clear();
        stop.into_iter().for_each(|stop| self.announce(stop));
        Ok(())
    }

    fn poll(&mut self) {
        match self.shell.session.poll() {
            Ok(stop) => stop.into_iter().for_each(|stop| self.announce(stop)),
            Err(problem) => eprintln!("warpgrind: {problem}"),
        }
    }

    fn announce(&mut self, stop: Stop) {
        self.is_running = false;
        let thread = self.shell.session.focus().map_or(1, |focus| focus.thread.index + 1);
        let mut body = json!({"threadId": thread, "allThreadsStopped": true});
        body["reason"] = match stop {
            Stop::Exited(status) => {
                let code = status
                    .code()
                    .unwrap_or_else(|| 128 + std::os::unix::process::ExitStatusExt::signal(&status).unwrap_or(0));
                return self.events.extend([("exited", json!({"exitCode": code})), ("terminated", json!({}))]);
            }
            Stop::Breakpoint { number, .. } if number.is_some() && number == self.entry => "entry",
            Stop::Breakpoint { number, .. } => {
                body["hitBreakpointIds"] = json!(number.as_slice());
                "breakpoint"
            }
            Stop::Watch { number, .. } => {
                body["hitBreakpointIds"] = json!([number]);
                "data breakpoint"
            }
            Stop::Finding(finding) => {
                body["description"] = format!("Stopped at a finding, {}", finding.kind).into();
                body["text"] = self.finding.insert(finding).message.as_str().into();
                "exception"
            }
            Stop::Stepped { .. } | Stop::Visited => "step",
            Stop::Interrupted => "pause",
        }
        .into();
        self.events.push(("stopped", body));
    }

    fn exception_info(&self) -> Result<Json> {
        let finding = self.finding.as_ref().ok_or_else(|| error!("The program is not stopped at a finding."))?;
        let description = format!("{}\n{}", finding.message, finding.label);
        Ok(json!({"exceptionId": finding.kind, "description": description.trim_end(), "breakMode": "always"}))
    }

    fn threads(&self) -> Json {
        let (Ok(kernel), Ok(focus)) = (self.shell.session.kernel(), self.shell.session.focus()) else {
            return json!({"threads": [{"id": 1, "name": "program"}]});
        };
        let thread = |index| json!({"id": index + 1, "name": kernel.describe(Thread { index, ..focus.thread })});
        json!({"threads": (0..kernel.block_size()).map(thread).collect::<Vec<_>>()})
    }

    fn thread(&self, arguments: &Json) -> Result<Thread> {
        let (size, focus) = (self.shell.session.kernel()?.block_size(), self.shell.session.focus()?);
        let id = arguments["threadId"].as_u64().filter(|id| (1..=size.into()).contains(id));
        Ok(Thread {
            index: id.ok_or_else(|| error!("There is no thread {}.", arguments["threadId"]))? as u32 - 1,
            ..focus.thread
        })
    }
}

fn items(array: &Json) -> &[Json] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A string without its quotes, or any other value as it is written.
fn text(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
