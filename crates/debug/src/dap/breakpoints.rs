//! The requests about breakpoints. Each replaces all those of one source or kind.

use serde_json::{Value as Json, json};

use super::{Adapter, items, text};
use crate::error::{Result, error};
use crate::session::{Breakpoint, Code, Session, Trigger};
use crate::symbols::Place;

impl<'a> Adapter<'a> {
    pub(super) fn set_line_breakpoints(&mut self, arguments: &Json) -> Result<Json> {
        let path = arguments["source"]["path"].as_str().ok_or_else(|| error!("The source has no path."))?;
        let first_line = self.first_line;
        self.replace(path, arguments, |session, wanted, condition| {
            let line = wanted["line"]
                .as_u64()
                .and_then(|line| u32::try_from(line).ok())
                .ok_or_else(|| error!("The breakpoint has no line."))?;
            let place = Place::Line(Some(path.to_owned()), line.saturating_add(1 - first_line));
            session.breakpoints.add(Trigger::Code(Code::new(place)), condition)
        })
    }

    pub(super) fn set_function_breakpoints(&mut self, arguments: &Json) -> Result<Json> {
        self.replace("functions", arguments, |session, wanted, condition| {
            session.breakpoints.add(Trigger::Code(Code::new(Place::Function(text(&wanted["name"])))), condition)
        })
    }

    /// The identifier is the expression, which is worked out in the frame that was last asked about.
    pub(super) fn describe_data_breakpoint(&mut self, arguments: &Json) -> Result<Json> {
        let (focus, expression) = self.named(arguments)?;
        self.shell.session.set_focus(focus);
        Ok(match self.shell.session.watchable(&expression) {
            Ok(_) => {
                json!({"dataId": expression, "description": expression, "accessTypes": ["write", "read", "readWrite"]})
            }
            Err(problem) => json!({"dataId": null, "description": problem.0}),
        })
    }

    pub(super) fn set_data_breakpoints(&mut self, arguments: &Json) -> Result<Json> {
        self.replace("data", arguments, |session, wanted, condition| {
            let access = wanted["accessType"].as_str().unwrap_or("write");
            session.watch(&text(&wanted["dataId"]), access != "write", access != "read", condition)
        })
    }

    fn replace(
        &mut self,
        group: &str,
        arguments: &Json,
        add: impl for<'b> Fn(&'b mut Session<'a>, &Json, Option<&str>) -> Result<&'b mut Breakpoint>,
    ) -> Result<Json> {
        let session = &mut self.shell.session;
        self.breakpoints.remove(group).into_iter().flatten().for_each(|number| session.breakpoints.remove(number));
        let (kernel, mut answers) = (session.kernel(), Vec::new());
        for wanted in items(&arguments["breakpoints"]) {
            let [condition, hits] =
                ["condition", "hitCondition"].map(|name| wanted[name].as_str().filter(|own| !own.trim().is_empty()));
            let hits = hits
                .map_or(Ok(1), |own| own.trim().parse::<u64>().map_err(|_| error!("The hit count must be a number.")));
            answers.push(match hits.and_then(|hits| Ok((hits, add(session, wanted, condition)?))) {
                Ok((hits, breakpoint)) => {
                    breakpoint.ignored = hits.saturating_sub(1);
                    breakpoint.code_mut().zip(kernel.as_ref().ok()).map(|(code, kernel)| code.locations(kernel));
                    self.breakpoints.entry(group.to_owned()).or_default().push(breakpoint.number);
                    self.pending.extend((!is_placed(breakpoint)).then_some(breakpoint.number));
                    describe(breakpoint, self.first_line)
                }
                Err(problem) => json!({"verified": false, "message": problem.0}),
            });
        }
        if self.is_running {
            session.replan();
        }
        Ok(json!({"breakpoints": answers}))
    }

    /// Tells the client of breakpoints that a launch has given a place.
    pub(super) fn announce_placed(&mut self) {
        self.pending.retain(|&number| match self.shell.session.breakpoints.get(number) {
            Ok(breakpoint) if is_placed(breakpoint) => {
                self.transport.event(
                    "breakpoint",
                    json!({"reason": "changed", "breakpoint": describe(breakpoint, self.first_line)}),
                );
                false
            }
            other => other.is_ok(),
        });
    }
}

fn is_placed(breakpoint: &Breakpoint) -> bool {
    breakpoint.code().is_none_or(|code| code.first_location().is_some())
}

fn describe(breakpoint: &Breakpoint, first_line: u32) -> Json {
    let mut answer = json!({"id": breakpoint.number, "verified": is_placed(breakpoint)});
    let line = match breakpoint.code().map(|code| (code.first_location(), &code.place)) {
        Some((Some(location), _)) => location.site.line,
        Some((None, &Place::Line(_, line))) => line,
        _ => 0,
    };
    if line > 0 {
        answer["line"] = (line - 1 + first_line).into();
    }
    if !is_placed(breakpoint) {
        (answer["reason"], answer["message"]) =
            ("pending".into(), "No kernel with this code has been launched yet.".into());
    }
    answer
}
