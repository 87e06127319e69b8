//! The requests about frames, variables and expressions.

use report::present::is_library;
use serde_json::{Value as Json, json};

use super::{Adapter, text};
use crate::commands::moves_the_program;
use crate::error::{Result, bail, error, say};
use crate::inspect::{Home, Inspector, Kernel, Style, Value};
use crate::session::Focus;

/// How many elements an array shows on its own line.
const ELEMENTS_IN_SUMMARY: u64 = 32;

/// How many it lists for a client that does not ask for them in pages.
const MOST_ELEMENTS: u64 = 10_000;

/// What a number that the client holds stands for, in the selected frame of a thread.
#[derive(Clone)]
pub struct Handle(Focus, Contents);

#[derive(Clone)]
enum Contents {
    /// The frame itself, or its parameters and local variables.
    Locals,
    Coordinates,
    Registers,
    /// With the expression that names it.
    Value(String, Value),
}

/// A variable's name, the expression that names it, and its value.
type Child = (String, String, Result<Value>);

impl Adapter<'_> {
    pub(super) fn stack_trace(&mut self, arguments: &Json) -> Result<Json> {
        let mut frames = Vec::new();
        if self.shell.session.kernel().is_ok() {
            let focus = self.shell.session.view_of(self.thread(arguments)?)?;
            for (level, frame) in focus.frames().iter().rev().enumerate() {
                let id = self.number(Handle(focus.clone().at_level(level), Contents::Locals));
                frames.push(self.stack_frame(
                    id,
                    &frame.site.function,
                    frame.site.file.as_deref().zip(Some(frame.site.line)),
                ));
            }
        } else {
            for frame in self.finding.clone().iter().flat_map(|finding| &finding.stack) {
                let id = self.number(Handle(Focus::default(), Contents::Locals));
                frames.push(self.stack_frame(id, &frame.function, frame.place()));
            }
        }
        let [start, count] = ["startFrame", "levels"].map(|name| arguments[name].as_u64().unwrap_or(0) as usize);
        let page = frames.iter().skip(start).take(if count == 0 { usize::MAX } else { count });
        Ok(json!({"stackFrames": page.collect::<Vec<_>>(), "totalFrames": frames.len()}))
    }

    fn stack_frame(&self, id: usize, function: &str, place: Option<(&str, u32)>) -> Json {
        let Some((file, line)) = place else { return json!({"id": id, "name": function, "line": 0, "column": 0}) };
        let (path, hint) =
            (std::path::absolute(file).unwrap_or_default(), if is_library(file) { "deemphasize" } else { "normal" });
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let source = json!({"name": name, "path": path.to_string_lossy(), "presentationHint": hint});
        let line = (line + self.first_line).saturating_sub(1);
        json!({"id": id, "name": function, "source": source, "line": line, "column": self.first_column})
    }

    pub(super) fn scopes(&mut self, arguments: &Json) -> Result<Json> {
        let Handle(focus, _) = self.held(&arguments["frameId"])?;
        if focus.frames().is_empty() {
            return Ok(json!({"scopes": []}));
        }
        let all = [("Locals", Contents::Locals), ("Thread", Contents::Coordinates), ("Registers", Contents::Registers)];
        let scopes = all.map(|(name, contents)| {
            let is_expensive = matches!(contents, Contents::Registers);
            json!({"name": name, "variablesReference": self.number(Handle(focus.clone(), contents)), "expensive": is_expensive})
        });
        Ok(json!({"scopes": scopes}))
    }

    pub(super) fn variables(&mut self, arguments: &Json) -> Result<Json> {
        let (Handle(focus, contents), kernel) =
            (self.held(&arguments["variablesReference"])?, self.shell.session.kernel()?);
        let start = arguments["start"].as_u64().unwrap_or(0);
        let count = arguments["count"].as_u64().filter(|&count| count > 0).unwrap_or(MOST_ELEMENTS);
        let children = children(&self.inspector(&kernel, &focus), &contents, start..start.saturating_add(count))?;
        let is_register = matches!(contents, Contents::Registers);
        let describe = |(name, expression, value): Child| {
            let mut own = self.describe(&kernel, &focus, expression.clone(), value, is_register);
            (own["name"], own["evaluateName"]) = (name.into(), expression.into());
            own
        };
        Ok(json!({"variables": children.into_iter().map(describe).collect::<Vec<_>>()}))
    }

    pub(super) fn set_variable(&mut self, arguments: &Json) -> Result<Json> {
        let ((focus, expression), kernel) = (self.named(arguments)?, self.shell.session.kernel()?);
        let value =
            self.inspector(&kernel, &focus).evaluate_text(&format!("{expression} = {}", text(&arguments["value"])))?;
        Ok(self.describe(&kernel, &focus, expression, Ok(value), false))
    }

    /// The editor's console also takes the commands that leave the program where it is.
    pub(super) fn evaluate(&mut self, arguments: &Json) -> Result<Json> {
        let (kernel, line) = (self.shell.session.kernel()?, text(&arguments["expression"]));
        let focus = self.frame(arguments)?;
        let inspector = self.inspector(&kernel, &focus);
        let value = inspector.evaluate_text(&line).and_then(|value| inspector.fetched(&value));
        match (value, moves_the_program(&line).filter(|_| arguments["context"] == "repl")) {
            (Ok(value), _) => {
                inspector.take_notes().iter().for_each(|note| say!("{note}"));
                let mut own = self.describe(&kernel, &focus, format!("({line})"), Ok(value), false);
                own["result"] = own.as_object_mut().and_then(|own| own.remove("value")).into();
                Ok(own)
            }
            (Err(problem), None) => Err(problem),
            (_, Some(true)) => bail!("Use the editor's own controls to run the program."),
            (_, Some(false)) => self.command(focus, &line),
        }
    }

    fn command(&mut self, focus: Focus, line: &str) -> Result<Json> {
        let thread = focus.thread;
        self.transport.forward_output();
        self.shell.session.set_focus(focus);
        self.shell.execute(line)?;
        let result = self.transport.printed();
        if !self.shell.session.focus().is_ok_and(|focus| focus.thread == thread) {
            self.handles.clear();
            self.announce(crate::session::Stop::Visited);
        }
        Ok(json!({"result": result.trim_end(), "variablesReference": 0}))
    }

    /// The frame and the expression for a request's `name`, which is a child of its container if it has one.
    pub(super) fn named(&self, arguments: &Json) -> Result<(Focus, String)> {
        let (name, kernel) = (text(&arguments["name"]), self.shell.session.kernel()?);
        if arguments["variablesReference"].as_u64().unwrap_or(0) == 0 {
            return Ok((self.frame(arguments)?, name));
        }
        let Handle(focus, contents) = self.held(&arguments["variablesReference"])?;
        let index = name.trim_matches(['[', ']']).parse().unwrap_or(0u64);
        let children = children(&self.inspector(&kernel, &focus), &contents, index..index.saturating_add(1))?;
        let child = children.into_iter().find(|(own, ..)| *own == name);
        Ok((focus, child.ok_or_else(|| error!("There is no variable \"{name}\"."))?.1))
    }

    /// The request's, or else the selected one.
    fn frame(&self, arguments: &Json) -> Result<Focus> {
        if arguments["frameId"].is_null() {
            self.shell.session.focus().cloned()
        } else {
            Ok(self.held(&arguments["frameId"])?.0)
        }
    }

    fn describe(
        &mut self,
        kernel: &Kernel,
        focus: &Focus,
        expression: String,
        value: Result<Value>,
        is_register: bool,
    ) -> Json {
        let (inspector, style) =
            (self.inspector(kernel, focus), Style { limit: ELEMENTS_IN_SUMMARY, ..Style::default() });
        let value = value.and_then(|value| inspector.settled(value));
        let as_register =
            value.as_ref().ok().filter(|_| is_register).and_then(|value| inspector.register_text(value, style).ok());
        let mut own = json!({"value": as_register.unwrap_or_else(|| inspector.text_or_error(&value, style)), "variablesReference": 0});
        let Ok(value) = value else { return own };
        own["type"] = value.ty.to_string().into();
        let length = inspector.length(&value).ok().flatten();
        let points = value.ty.as_pointer().is_some_and(|own| (own.target)().size > 0)
            && inspector.pointee(&value).is_ok_and(|own| own != 0);
        if value.home != Home::OptimizedOut && (length.is_some() || points || value.ty.as_record().is_some()) {
            length.inspect(|&length| own["indexedVariables"] = length.min(i32::MAX as u64).into());
            own["variablesReference"] = self.number(Handle(focus.clone(), Contents::Value(expression, value))).into();
        }
        own
    }

    fn inspector<'a>(&'a self, kernel: &'a Kernel, focus: &'a Focus) -> Inspector<'a> {
        Inspector::new(Some(kernel), focus.thread, focus.selected(), &self.shell.session.history)
    }

    fn number(&mut self, handle: Handle) -> usize {
        self.handles.push(handle);
        self.handles.len()
    }

    fn held(&self, number: &Json) -> Result<Handle> {
        let handle = number.as_u64().and_then(|number| self.handles.get((number as usize).checked_sub(1)?));
        handle.cloned().ok_or_else(|| error!("The frame or variable {number} does not exist at this stop."))
    }
}

/// Of an array, only those at `indices`.
fn children(inspector: &Inspector, contents: &Contents, indices: std::ops::Range<u64>) -> Result<Vec<Child>> {
    let (frame, named) = (inspector.frame()?, |(name, value): (String, Result<Value>)| (name.clone(), name, value));
    let (path, value) = match contents {
        Contents::Locals => {
            return Ok([true, false].into_iter().flat_map(|own| inspector.variables(frame, own)).map(named).collect());
        }
        Contents::Coordinates => {
            return Ok(["threadIdx", "blockIdx", "blockDim", "gridDim"]
                .map(|name| named((name.into(), inspector.lookup(name))))
                .into());
        }
        Contents::Registers => {
            return Ok(inspector.written_registers()?.into_iter().map(|(name, own)| named((name, Ok(own)))).collect());
        }
        Contents::Value(path, value) => {
            (path, &Value { data: value.data.clone().filter(|_| value.address().is_none()), ..value.clone() })
        }
    };
    if let Some(length) = inspector.length(value)? {
        let element =
            |index: u64| (format!("[{index}]"), format!("{path}[{index}]"), inspector.element(value, index.into()));
        return Ok((indices.start..indices.end.min(length)).map(element).collect());
    }
    let Some(record) = value.ty.as_record() else {
        return Ok(vec![(format!("*{path}"), format!("(*{path})"), inspector.target(value))]);
    };
    let member = |own: &crate::symbols::Member| {
        let expression =
            if own.is_base() || own.name.is_empty() { path.clone() } else { format!("{path}.{}", own.name) };
        (own.name.clone(), expression, inspector.field(value, own))
    };
    Ok(record.members.iter().map(member).collect())
}
