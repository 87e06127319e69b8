//! The statements of a function's body.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::operand::Names;
use super::scope::{Binding, Scopes};
use super::{Cursor, MAX_INLINING, MAX_NESTING, Result, SPARE_REGISTERS};
use crate::{
    Body, Function, Guard, InstId, Instruction, LabelMeaning, Linkage, Loc, LocId, Mnemonic, Module, Opcode, Operand,
    Space, Statement, VarId, Variable,
};

pub(crate) fn body(module: &Module, function: &Function) -> Result<Body> {
    let unit = &module.units[function.unit];
    let mut parser = Parser {
        cursor: Cursor::new(&unit.text, function.text.clone().unwrap_or_default()),
        names: Names { module, symbols: &unit.symbols, scopes: Scopes::default(), body: Body::default() },
        mnemonics: FxHashMap::default(),
        latest_loc: FxHashMap::default(),
        loc: None,
        inlining: Vec::new(),
        depth: 0,
        most_registers: SPARE_REGISTERS + function.text.as_ref().map_or(0, |text| text.len() as u64),
    };
    parser.signature(function);
    while !parser.cursor.at_end() {
        parser.statement()?;
    }
    parser.finish()
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    names: Names<'a>,
    mnemonics: FxHashMap<&'a str, Arc<Mnemonic>>,
    /// `inlined_at` names a position, and means the latest `.loc` that had it.
    latest_loc: FxHashMap<[u32; 3], LocId>,
    loc: Option<LocId>,
    /// How many calls each `.loc` is inlined into.
    inlining: Vec<u16>,
    depth: usize,
    most_registers: u64,
}

impl<'a> Parser<'a> {
    fn signature(&mut self, function: &'a Function) {
        for variable in function.results.iter().chain(&function.parameters) {
            let id = self.add_variable(&variable.name, variable.clone());
            if variable.space == Space::Reg {
                let reg = self.names.scopes.declare_registers(&mut self.names.body, &variable.name, variable.ty, None);
                self.names.body.in_register.push((id, reg));
            }
        }
        let body = &mut self.names.body;
        body.results = 0..function.results.len() as u32;
        body.parameters = body.results.end..body.variables.len() as u32;
    }

    fn add_variable(&mut self, name: &'a str, variable: Variable) -> VarId {
        let id = VarId(self.names.body.variables.len() as u32);
        self.names.body.variables.push(variable);
        self.names.scopes.bind(name, Binding::Variable(id));
        id
    }

    fn push(&mut self, statement: Statement) {
        self.names.body.statements.push(statement);
    }

    fn statement(&mut self) -> Result<()> {
        let start = self.cursor.position();
        if let Some(word) = self.cursor.directive() {
            return self.directive(word, start);
        }
        if self.cursor.eat(b'{') {
            self.depth += 1;
            if self.depth > MAX_NESTING {
                return Err(self.cursor.error(format!("more than {MAX_NESTING} levels of nesting")));
            }
            self.names.scopes.open();
            self.push(Statement::Open);
        } else if self.cursor.eat(b'}') {
            self.depth = self.depth.checked_sub(1).ok_or_else(|| self.cursor.error("this `}` closes nothing"))?;
            self.names.scopes.close();
            self.push(Statement::Close);
        } else if !self.cursor.eat(b';') {
            self.label_or_instruction(start)?;
        }
        Ok(())
    }

    fn directive(&mut self, word: &str, start: usize) -> Result<()> {
        match (word, Space::parse(word)) {
            ("loc", _) => self.location(),
            ("pragma", _) => {
                let text = self.cursor.through_semicolon(start);
                self.push(Statement::Hint(text.to_owned()));
                Ok(())
            }
            ("extern", _) if self.cursor.directive() == Some("shared") => {
                self.variables(Linkage::Extern, Space::Shared)
            }
            (_, Some(Space::Reg)) => self.registers(),
            (_, Some(space @ (Space::Local | Space::Shared | Space::Param))) => self.variables(Linkage::Private, space),
            _ => Err(self.cursor.error(format!("`.{word}` is not supported inside a function"))),
        }
    }

    fn registers(&mut self) -> Result<()> {
        let attributes = self.cursor.attributes(Linkage::Private, Space::Reg)?;
        let (Names { scopes, body, .. }, most) = (&mut self.names, self.most_registers);
        let declared = self.cursor.list(b';', |cursor| {
            let name = cursor.word()?;
            let mut count = (attributes.vector > 1).then_some(attributes.vector);
            if count.is_none() && cursor.eat(b'<') {
                count = Some(cursor.count()?);
                cursor.expect(b'>')?;
            }
            if body.registers.len() as u64 + count.unwrap_or(1) > most {
                return Err(cursor.error(format!("more than {most} registers")));
            }
            let first = scopes.declare_registers(body, name, attributes.ty(), count.map(|count| count as u32));
            if attributes.vector > 1 {
                scopes.bind(name, Binding::Vector(first, attributes.vector as u32));
            }
            Ok(())
        });
        declared.map(drop)
    }

    fn variables(&mut self, linkage: Linkage, space: Space) -> Result<()> {
        let attributes = self.cursor.attributes(linkage, space)?;
        let item = |cursor: &mut Cursor<'a>| Ok((cursor.clone().word()?, cursor.declarator(&attributes)?.0));
        for (name, variable) in self.cursor.list(b';', item)? {
            let id = self.add_variable(name, variable);
            self.push(Statement::Declare(id));
        }
        Ok(())
    }

    fn position(&mut self) -> Result<[u32; 3]> {
        Ok([self.cursor.count()? as u32, self.cursor.count()? as u32, self.cursor.count()? as u32])
    }

    fn location(&mut self) -> Result<()> {
        let position = self.position()?;
        let mut inlined = None;
        if self.cursor.eat(b',') {
            self.cursor.eat_text("function_name");
            self.cursor.eat(b'.');
            let name = self.cursor.word()?.into();
            self.cursor.offset()?;
            self.cursor.expect(b',')?;
            self.cursor.eat_text("inlined_at");
            let caller = self.position()?;
            let known = self.latest_loc.get(&caller).copied();
            inlined = Some((name, known.unwrap_or_else(|| self.add_loc(caller, None))));
        }
        let loc = self.add_loc(position, inlined);
        if self.inlining[loc.index()] > MAX_INLINING {
            return Err(self.cursor.error(format!("more than {MAX_INLINING} levels of nesting among inlined calls")));
        }
        self.loc = Some(loc);
        Ok(())
    }

    fn add_loc(&mut self, position: [u32; 3], inlined: Option<(Box<str>, LocId)>) -> LocId {
        let id = LocId(self.names.body.locs.len() as u32);
        let [file, line, column] = position;
        self.inlining.push(inlined.as_ref().map_or(0, |(_, caller)| self.inlining[caller.index()] + 1));
        self.names.body.locs.push(Loc { file, line, column, inlined });
        self.latest_loc.insert(position, id);
        id
    }

    fn label_or_instruction(&mut self, position: usize) -> Result<()> {
        let mut guard = None;
        if self.cursor.eat(b'@') {
            let negated = self.cursor.eat(b'!');
            guard = Some(Guard { predicate: self.names.register(&mut self.cursor)?, negated });
        }
        let start = self.cursor.position();
        let word = self.cursor.word().map_err(|_| self.cursor.error("expected an instruction"))?;
        if guard.is_none() && self.cursor.clone().eat(b':') {
            self.cursor.eat(b':');
            return self.label(word);
        }
        let text = self.cursor.rest_of_mnemonic(start);
        let mnemonic = self.mnemonics.entry(text).or_insert_with(|| Arc::new(Mnemonic::new(text))).clone();
        let operands = self.cursor.list(b';', |cursor| self.names.operand(cursor, mnemonic.opcode == Opcode::Call))?;
        let fewest = super::arity::fewest_operands(&mnemonic);
        if operands.len() < fewest {
            return Err(self.cursor.error_at(position, format!("`{text}` has too few operands; it needs {fewest}")));
        }
        self.push(Statement::Instruction(InstId(self.names.body.instructions.len() as u32)));
        self.names.body.instructions.push(Instruction { guard, mnemonic, operands, loc: self.loc, position });
        Ok(())
    }

    fn label(&mut self, name: &'a str) -> Result<()> {
        let start = self.cursor.position();
        let meaning = if self.cursor.eat_text(".branchtargets") {
            let names = self.cursor.list(b';', Cursor::word)?;
            LabelMeaning::BranchTargets(
                names.into_iter().map(|name| self.names.scopes.use_label(name, start)).collect(),
            )
        } else if self.cursor.looking_at(".callprototype") || self.cursor.looking_at(".calltargets") {
            LabelMeaning::CallDescription(self.cursor.through_semicolon(start).to_owned())
        } else {
            LabelMeaning::Code(InstId(self.names.body.instructions.len() as u32))
        };
        let id = self.names.scopes.place_label(&mut self.names.body, name, meaning);
        self.push(Statement::Label(id));
        Ok(())
    }

    fn finish(self) -> Result<Body> {
        let Names { mut scopes, mut body, .. } = self.names;
        scopes
            .finish()
            .map_err(|(name, position)| self.cursor.error_at(position, format!("`{name}` is not declared")))?;
        for instruction in &mut body.instructions {
            let mut misplaced = false;
            for operand in &mut instruction.operands {
                match operand {
                    Operand::Label(label) => *label = scopes.uses[label.index()],
                    other => other.walk(&mut |inner| misplaced |= matches!(inner, Operand::Label(_))),
                }
            }
            if misplaced {
                return Err(self.cursor.error_at(instruction.position, "a label cannot stand here"));
            }
        }
        for label in &mut body.labels {
            if let LabelMeaning::BranchTargets(targets) = &mut label.meaning {
                targets.iter_mut().for_each(|target| *target = scopes.uses[target.index()]);
            }
        }
        Ok(body)
    }
}
