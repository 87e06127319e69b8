//! The types of the source language, and how C spells them.

use std::fmt;
use std::ops::Deref;
use std::rc::Rc;

use ptx::Space;

/// In damaged information, a pointer may point to its own type, and a function may take one to itself.
const LONGEST_DECLARATOR: usize = 256;
const DEEPEST_SIGNATURE: usize = 4;

#[derive(Clone)]
pub struct Type(Rc<Definition>);

pub struct Definition {
    /// Empty for a type that is spelled from its parts.
    pub name: String,
    pub size: u64,
    pub kind: Kind,
    /// How many types lie below it, short of pointers.
    pub depth: usize,
    /// That of its largest scalar.
    alignment: u64,
}

pub enum Kind {
    Void,
    Bool,
    Char { is_signed: bool },
    Integer { is_signed: bool },
    Float,
    Enum(Vec<(String, u64)>),
    Pointer(Pointer),
    Array { element: Type, length: u64 },
    Record(Record),
    Function { result: Type, parameters: Vec<Type> },
    Alias(Type),
    Qualified(&'static str, Type),
}

#[derive(Clone)]
pub struct Pointer {
    /// Read when it is needed, since types refer to themselves through pointers.
    pub target: Rc<dyn Fn() -> Type>,
    /// The address class that was declared. `None` for a pointer that the user has made.
    pub space: Option<Space>,
    pub is_reference: bool,
}

pub struct Record {
    pub keyword: &'static str,
    pub members: Vec<Member>,
    /// Says which of the members that have a `variant` is present.
    pub discriminant: Option<Member>,
}

#[derive(Clone)]
pub struct Member {
    /// Empty for an anonymous member, and `<Name>` for a base class.
    pub name: String,
    pub ty: Type,
    pub offset: u64,
    /// Of a bit-field: its lowest bit, and how many it has.
    pub bits: Option<(u32, u32)>,
    pub variant: Option<u64>,
}

impl Deref for Type {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.0
    }
}

impl Type {
    pub fn new(name: impl Into<String>, size: u64, kind: Kind) -> Type {
        let (deepest, alignment) = match &kind {
            Kind::Array { element: inner, .. } | Kind::Alias(inner) | Kind::Qualified(_, inner) => {
                (inner.depth, inner.alignment)
            }
            Kind::Record(record) => {
                let members = record.members.iter().chain(&record.discriminant);
                (members.map(|member| member.ty.depth).max().unwrap_or(0), record.alignment())
            }
            Kind::Function { result, parameters } => {
                (parameters.iter().fold(result.depth, |most, own| most.max(own.depth)), 1)
            }
            _ => (0, size.clamp(1, 16)),
        };
        Type(Rc::new(Definition { name: name.into(), size, kind, depth: deepest + 1, alignment }))
    }

    pub fn void() -> Type {
        Type::new("void", 0, Kind::Void)
    }

    pub fn bool() -> Type {
        Type::new("bool", 1, Kind::Bool)
    }

    pub fn integer(size: u64, is_signed: bool) -> Type {
        let (name, kind) = match size {
            1 => ("char", Kind::Char { is_signed }),
            2 => ("short", Kind::Integer { is_signed }),
            4 => ("int", Kind::Integer { is_signed }),
            8 => ("long", Kind::Integer { is_signed }),
            _ => ("__int128", Kind::Integer { is_signed }),
        };
        Type::new(format!("{}{name}", if is_signed { "" } else { "unsigned " }), size, kind)
    }

    pub fn float(size: u64) -> Type {
        Type::new(["half", "float", "double"][(size as usize / 4).min(2)], size, Kind::Float)
    }

    /// A type that needs no declaration, such as `unsigned long`, `uint32_t` or `float64`.
    pub fn builtin(name: &str) -> Option<Type> {
        let words: Vec<&str> = name.split(' ').collect();
        let sized = |prefix| {
            let bits: u64 = name.trim_end_matches("_t").strip_prefix(prefix)?.parse().ok()?;
            [8, 16, 32, 64].contains(&bits).then_some(bits / 8)
        };
        let exact = |size, is_signed| Type::new(name, size, Kind::Integer { is_signed });
        match name {
            "void" => Some(Type::void()),
            "bool" => Some(Type::bool()),
            "half" | "__half" | "float16" => Some(Type::float(2)),
            "float" | "float32" => Some(Type::float(4)),
            "double" | "float64" => Some(Type::float(8)),
            "size_t" | "uintptr_t" => Some(exact(8, false)),
            _ if words.iter().all(|word| ["signed", "unsigned", "char", "short", "int", "long"].contains(word)) => {
                let size = [("char", 1), ("short", 2), ("long", 8)].into_iter().find(|(word, _)| words.contains(word));
                Some(Type::integer(size.map_or(4, |(_, size)| size), !words.contains(&"unsigned")))
            }
            _ => sized("int").map(|size| exact(size, true)).or_else(|| sized("uint").map(|size| exact(size, false))),
        }
    }

    /// What a register or variable of the PTX holds. Untyped bits count as signed.
    pub fn of_ptx(ty: ptx::Type) -> Type {
        use ptx::Type::*;
        match ty {
            Pred => Type::bool(),
            F16 | F32 | F64 => Type::float(ty.size().into()),
            B8 | U8 => Type::new("uint8_t", 1, Kind::Integer { is_signed: false }),
            _ => Type::integer(ty.size().min(8).into(), !matches!(ty, U16 | U32 | U64)),
        }
    }

    pub fn pointer(&self, space: Option<Space>) -> Type {
        let target = self.clone();
        Type::new("", 8, Kind::Pointer(Pointer { target: Rc::new(move || target.clone()), space, is_reference: false }))
    }

    pub fn array(&self, length: u64) -> Type {
        Type::new("", self.size.saturating_mul(length), Kind::Array { element: self.clone(), length })
    }

    /// A structure with no padding.
    pub fn structure(name: &str, fields: &[(&str, Type)]) -> Type {
        let mut size = 0;
        let member = |(name, ty): &(&str, Type)| {
            size += ty.size;
            Member { name: (*name).to_owned(), ty: ty.clone(), offset: size - ty.size, bits: None, variant: None }
        };
        let members = fields.iter().map(member).collect();
        Type::new(name, size, Kind::Record(Record { keyword: "struct", members, discriminant: None }))
    }

    /// Without typedefs and qualifiers.
    pub fn plain(&self) -> &Type {
        match &self.kind {
            Kind::Alias(inner) | Kind::Qualified(_, inner) => inner.plain(),
            _ => self,
        }
    }

    pub fn as_pointer(&self) -> Option<&Pointer> {
        if let Kind::Pointer(pointer) = &self.plain().kind { Some(pointer) } else { None }
    }

    pub fn as_record(&self) -> Option<&Record> {
        if let Kind::Record(record) = &self.plain().kind { Some(record) } else { None }
    }

    /// The element and the length.
    pub fn as_array(&self) -> Option<(&Type, u64)> {
        if let Kind::Array { element, length } = &self.plain().kind { Some((element, *length)) } else { None }
    }

    pub fn is_signed(&self) -> bool {
        matches!(self.plain().kind, Kind::Char { is_signed: true } | Kind::Integer { is_signed: true } | Kind::Enum(_))
    }

    pub fn alignment(&self) -> u64 {
        self.alignment
    }

    /// The declaration of `name`, such as `float (*name)[4]`.
    pub fn declare(&self, name: &str) -> String {
        self.spell(name, false, 0)
    }

    /// With the members of the type that it is built on.
    pub fn expanded(&self) -> String {
        self.spell("", true, 0)
    }

    /// `level` counts the lists of parameters that it stands in.
    fn spell(&self, inner: &str, expands: bool, level: usize) -> String {
        let before = |text: &str| format!("{text} {inner}").trim_end().to_owned();
        let bound = || if inner.starts_with(['*', '&']) { format!("({inner})") } else { inner.to_owned() };
        match &self.kind {
            _ if inner.len() > LONGEST_DECLARATOR || level > DEEPEST_SIGNATURE => before("..."),
            Kind::Alias(aliased) if expands => aliased.spell(inner, true, level),
            Kind::Record(record) if expands => before(&record.spell(&self.name)),
            Kind::Enum(values) if expands => {
                let values: Vec<_> = values.iter().map(|(name, value)| format!("{name} = {}", *value as i64)).collect();
                before(&format!("enum {} {{{}}}", self.name, values.join(", ")))
            }
            Kind::Record(record) if self.name.is_empty() => before(&format!("{} {{...}}", record.keyword)),
            Kind::Array { element, length } if expands || self.name.is_empty() => {
                let length = if *length == 0 { String::new() } else { length.to_string() };
                element.spell(&format!("{}[{length}]", bound()), expands, level)
            }
            Kind::Function { result, parameters } => {
                let parameters: Vec<_> = parameters.iter().map(|own| own.spell("", false, level + 1)).collect();
                result.spell(&format!("{}({})", bound(), parameters.join(", ")), false, level)
            }
            Kind::Pointer(Pointer { target, space, is_reference }) => {
                let class = space.filter(|&space| space != Space::Generic).map(|space| format!("@{space} "));
                let inner = format!("{}{inner}", if *is_reference { '&' } else { '*' });
                class.unwrap_or_default() + &target().spell(&inner, expands, level)
            }
            Kind::Qualified(word, ty) if ty.as_pointer().is_some() => {
                ty.spell(&before(&format!(" {word}")), expands, level)
            }
            Kind::Qualified(word, ty) => format!("{word} {}", ty.spell(inner, expands, level)),
            _ => before(&self.name),
        }
    }
}

impl Record {
    fn alignment(&self) -> u64 {
        self.members.iter().map(|member| member.ty.alignment()).max().unwrap_or(1)
    }

    /// Up to the end of its last member, and the padding after that.
    pub fn natural_size(&self) -> u64 {
        let end = self.members.last().map_or(0, |last| last.offset.saturating_add(last.ty.size));
        end.checked_next_multiple_of(self.alignment()).unwrap_or(end)
    }

    fn spell(&self, name: &str) -> String {
        let (bases, own): (Vec<_>, Vec<_>) = self.members.iter().partition(|member| member.is_base());
        let bases: Vec<_> = bases.iter().map(|base| base.ty.to_string()).collect();
        let bases = if bases.is_empty() { String::new() } else { format!(" : {}", bases.join(", ")) };
        let line = |member: &Member| {
            let width = member.bits.map(|(_, width)| format!(" : {width}")).unwrap_or_default();
            format!("    {}{width};\n", member.ty.declare(&member.name))
        };
        format!("{} {name}{bases} {{\n{}}}", self.keyword, own.into_iter().map(line).collect::<String>())
    }
}

impl Member {
    pub fn is_base(&self) -> bool {
        self.name.starts_with('<')
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.declare(""))
    }
}
