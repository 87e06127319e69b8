//! C's grammar for expressions, with gdb's `@` and `$`, and Python's `a[i, j]`, `and`, `or` and `not`.
//!
//! A condition is parsed before any module is loaded, so casts are recognised by their shape and not by their names.

use ptx::Space;

use super::lex::{Token, tokens};
use super::{Derived, Expression, TypeName};
use crate::error::{Error, Result, bail, error};
use crate::inspect::Number;
use crate::symbols::Type;

/// From the loosest binding to the tightest.
const LEVELS: [&[&str]; 14] = [
    &["=", "+=", "-="],
    &["?"],
    &["||"],
    &["&&"],
    &["not"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["@"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// Words that only a type can have, and that change nothing here.
const DECORATIONS: [&str; 6] = ["const", "volatile", "struct", "class", "union", "enum"];

/// Keeps the recursion of parsing and evaluating within the stack.
const MOST_TOKENS: usize = 200;

pub fn parse(text: &str) -> Result<Expression> {
    let mut parser = Parser { tokens: tokens(text)?, next: 0 };
    match parser.tokens.len() {
        0 => bail!("Argument required (expression to compute)."),
        1..=MOST_TOKENS => {}
        _ => bail!("The expression is too long."),
    }
    if let Some((name, true)) = parser.type_name().filter(|_| parser.peek().is_none()) {
        return Ok(Expression::Type(name));
    }
    parser.next = 0;
    let expression = parser.binary(0)?;
    parser.eat(";");
    if parser.peek().is_none() { Ok(expression) } else { Err(parser.unexpected()) }
}

struct Parser<'a> {
    tokens: Vec<(Token<'a>, &'a str)>,
    next: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Option<&Token<'a>> {
        self.tokens.get(self.next).map(|(token, _)| token)
    }

    fn eat_any(&mut self, marks: &[&str]) -> Option<&'static str> {
        let &Token::Mark(mark) = self.peek()? else { return None };
        marks.contains(&mark).then(|| self.next += 1).map(|()| mark)
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.eat_any(&[mark]).is_some()
    }

    fn eat_name(&mut self) -> Option<&'a str> {
        let &Token::Name(name) = self.peek()? else { return None };
        self.next += 1;
        Some(name)
    }

    fn expect(&mut self, mark: &str) -> Result {
        if self.eat(mark) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Error {
        error!("A syntax error in expression, near `{}'.", self.tokens.get(self.next).map_or("", |(_, rest)| rest))
    }

    /// With operators of this level or tighter ones.
    fn binary(&mut self, lowest: usize) -> Result<Expression> {
        let level_of = |mark: &str| LEVELS.iter().position(|marks| marks.contains(&mark));
        let mut left = match self.eat_any(&["not"]).and_then(level_of) {
            Some(level) => Expression::Unary("!", self.binary(level)?.into()),
            None => self.unary()?,
        };
        while let Some(&Token::Mark(mark)) = self.peek()
            && let Some(level) = level_of(mark).filter(|&level| level >= lowest && mark != "not")
        {
            self.next += 1;
            left = if mark == "?" {
                let chosen = self.binary(0)?;
                self.expect(":")?;
                Expression::Choice([left, chosen, self.binary(level)?].into())
            } else {
                Expression::Binary(mark, [left, self.binary(if level == 0 { 0 } else { level + 1 })?].into())
            };
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expression> {
        if let Some(mark) = self.eat_any(&["-", "+", "!", "~", "*", "&"]) {
            return Ok(Expression::Unary(mark, self.unary()?.into()));
        }
        if let Some(Token::Name("sizeof")) = self.peek() {
            self.next += 1;
            let operand = self.parenthesised_type().map_or_else(|| self.unary(), |name| Ok(Expression::Type(name)))?;
            return Ok(Expression::Unary("sizeof", operand.into()));
        }
        if let Some(name) = self.parenthesised_type() {
            return Ok(Expression::Cast(name, self.unary()?.into()));
        }
        let primary = self.primary()?;
        self.postfix(primary)
    }

    fn primary(&mut self) -> Result<Expression> {
        if self.eat("(") {
            let inner = self.binary(0)?;
            return self.expect(")").map(|()| inner);
        }
        let is_register = self.eat("%");
        let expression = match self.peek() {
            Some(Token::Name(name)) if is_register => Expression::Dollar((*name).to_owned()),
            Some(Token::Name(name)) => Expression::Name((*name).to_owned()),
            Some(Token::Dollar(name)) => Expression::Dollar((*name).to_owned()),
            Some(Token::Literal(value)) if !is_register => Expression::Literal(value.clone()),
            _ => return Err(self.unexpected()),
        };
        self.next += 1;
        Ok(expression)
    }

    fn postfix(&mut self, mut inner: Expression) -> Result<Expression> {
        loop {
            inner = match self.eat_any(&["[", ".", "->", "("]) {
                None => return Ok(inner),
                Some("(") => bail!("The debugger cannot call functions."),
                Some("[") => {
                    inner = Expression::Binary("[]", [inner, self.binary(0)?].into());
                    while self.eat(",") {
                        inner = Expression::Binary("[]", [inner, self.binary(0)?].into());
                    }
                    self.expect("]")?;
                    inner
                }
                Some(_) => {
                    Expression::Member(inner.into(), self.eat_name().ok_or_else(|| self.unexpected())?.to_owned())
                }
            };
        }
    }

    /// A lone name in parentheses is a type if an operand follows.
    fn parenthesised_type(&mut self) -> Option<TypeName> {
        let start = self.next;
        let found = self.eat("(").then(|| self.type_name()).flatten().filter(|_| self.eat(")"));
        let has_operand =
            matches!(self.peek(), Some(Token::Literal(_) | Token::Name(_) | Token::Dollar(_) | Token::Mark("(")));
        let name = found.filter(|&(_, is_certain)| is_certain || has_operand).map(|(name, _)| name);
        self.next = if name.is_some() { self.next } else { start };
        name
    }

    /// Also says whether it cannot be an expression.
    fn type_name(&mut self) -> Option<(TypeName, bool)> {
        let (mut words, mut space, mut is_certain) = (Vec::new(), None, false);
        loop {
            if self.eat("@") {
                space = Some(Space::parse(self.eat_name()?.trim_end_matches("ant"))?);
            } else if let Some(word) = self.eat_name() {
                is_certain |= DECORATIONS.contains(&word);
                words.extend(Some(word).filter(|word| !DECORATIONS.contains(word)));
            } else {
                break;
            }
        }
        let base = words.join(" ");
        let is_builtin = Type::builtin(&base).is_some();
        (words.len() == 1 || is_builtin && !words.is_empty()).then_some(())?;
        // The names of some built-in types are common names of variables too.
        is_certain |= is_builtin && base != "half";
        let mut derived = self.stars();
        let outer =
            if self.eat("(") { Some(self.stars()).filter(|stars| !stars.is_empty() && self.eat(")"))? } else { vec![] };
        is_certain |= !derived.is_empty() || !outer.is_empty();
        let first_length = derived.len();
        while self.eat("[") {
            let Token::Literal(length) = self.peek()? else { return None };
            let length = Number::decode(&length.ty, length.data.as_ref()?.bits().0)?.as_integer();
            derived.insert(first_length, Derived::Array(length as u64));
            self.next += 1;
            self.eat("]").then_some(())?;
        }
        derived.extend(outer);
        Some((TypeName { base, space, derived }, is_certain))
    }

    fn stars(&mut self) -> Vec<Derived> {
        std::iter::from_fn(|| self.eat("*").then_some(Derived::Pointer)).collect()
    }
}
