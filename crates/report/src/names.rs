//! C++ names as people want to read them.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// CUB's kernels nest far deeper than the demangler allows by default.
const RECURSION_LIMIT: u32 = 256;
/// Template arguments or parameters that are longer than this become `…`.
const LONGEST_ARGUMENTS: usize = 24;
const LONGEST_PARAMETERS: usize = 64;
const ANONYMOUS: &str = "(anonymous namespace)";

/// How the file names of clang's OpenMP runtime for devices begin.
pub const OFFLOAD_RUNTIME: &str = "libomptarget";
const REGION: &str = "target region in `";

/// For a library's file name.
pub fn is_openmp_runtime(file: &str) -> bool {
    file.starts_with(OFFLOAD_RUNTIME) || file.starts_with("libomp.so")
}

/// A target region of OpenMP, as clang's name for its kernel describes it.
pub struct Region<'a> {
    /// Mangled.
    pub function: &'a str,
    pub line: u32,
}

impl Region<'_> {
    pub fn of(symbol: &str) -> Option<Region<'_>> {
        // Two numbers identify the file.
        let rest = symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?;
        rest.rmatch_indices("_l").find_map(|(at, _)| {
            let line = rest[at + 2..].split('_').next()?.parse().ok()?;
            Some(Region { function: &rest[..at], line })
        })
    }

    /// "target region in `f` at file.c:12".
    pub fn title(&self, file: Option<&str>) -> String {
        let place = file.map_or("line ".to_owned(), |path| format!("{}:", path.rsplit('/').next().unwrap_or(path)));
        format!("{REGION}{}` at {place}{}", qualified(self.function), self.line)
    }
}

/// What a function that clang has made for an OpenMP construct stands for.
fn construct(symbol: &str) -> Option<String> {
    match (Region::of(symbol), symbol.split_once("_omp_outlined")) {
        (Some(region), _) => Some(format!("{REGION}{}`", qualified(region.function))),
        (_, Some((function, _))) => Some(format!("parallel region in `{}`", qualified(function))),
        _ => symbol.split_once("_$_internalized").map(|(function, _)| demangle(function)),
    }
}

/// A function's short name as a sentence has it.
pub fn quoted(kernel: &str) -> String {
    let name = Region::of(kernel).map_or_else(|| shorten(kernel), |region| region.title(None));
    if name.contains(" region in `") { format!("the {name}") } else { format!("`{name}`") }
}

/// The full name, with parameters but without the return type. A name that is not mangled comes back as it is.
pub fn demangle(name: &str) -> String {
    if let Some(construct) = construct(name) {
        return construct;
    }
    let Some(mangled) = mangled_part(name) else { return name.to_owned() };
    let options = DemangleOptions::new().no_return_type().recursion_limit(RECURSION_LIMIT);
    Symbol::new_with_options(mangled, &ParseOptions::default().recursion_limit(RECURSION_LIMIT))
        .ok()
        .and_then(|symbol| symbol.demangle_with_options(&options).ok())
        .map(without_numbas_marks)
        .or_else(|| leading_names(mangled))
        .unwrap_or_else(|| name.to_owned())
}

/// A mangled or demangled name without long template arguments, long parameter lists and ABI namespaces,
/// such as `cub::DeviceScanKernel<…>(…)`.
pub fn shorten(name: &str) -> String {
    let name = drop_namespaces(&demangle(name));
    let name = elide(&name, ('<', '>'), LONGEST_ARGUMENTS);
    elide(&name, ('(', ')'), LONGEST_PARAMETERS)
}

/// The name and its namespaces, without template arguments or parameters.
pub fn qualified(name: &str) -> String {
    let name = elide(&drop_namespaces(&demangle(name)), ('<', '>'), 0).replace("<…>", "");
    name.split('(').next().unwrap_or_default().to_owned()
}

/// The ways in which a user may write a function: in full, as reports show it, and with or without its namespaces.
pub fn spellings(name: &str) -> Vec<String> {
    let qualified = qualified(name);
    let bare = qualified.rsplit("::").next().unwrap_or_default().to_owned();
    vec![demangle(name), shorten(name), qualified, bare]
}

/// numba mangles a serial number and a digest of its options into each name, as ABI tags.
fn without_numbas_marks(name: String) -> String {
    let Some((before, mut rest)) = name.split_once("[abi:v") else { return name };
    while let Some((_, after)) = rest.split_once(']') {
        match after.strip_prefix("[abi:") {
            Some(next) => rest = next,
            None => return format!("{}{after}", before.trim_start_matches("__main__::").replace("_3clocals_3e::", "")),
        }
    }
    name
}

/// With `-rdc`, nvcc puts a prefix before the mangled names of static functions.
fn mangled_part(name: &str) -> Option<&str> {
    if name.starts_with("__nv_static_") {
        name.find("__Z").map(|at| &name[at + 1..])
    } else {
        name.starts_with("_Z").then_some(name)
    }
}

/// The qualified name that opens a symbol, for symbols that the demangler gives up on.
fn leading_names(mangled: &str) -> Option<String> {
    let mut rest = mangled.strip_prefix("_Z")?.trim_start_matches(['N', 'K', 'L']);
    let mut names = Vec::new();
    while let Some(digits) = rest.find(|c: char| !c.is_ascii_digit()).filter(|&digits| digits > 0) {
        let (name, after) = rest[digits..].split_at_checked(rest[..digits].parse().ok()?)?;
        names.push(if name.starts_with("_GLOBAL__N") { ANONYMOUS } else { name });
        rest = after;
    }
    let arguments = if rest.starts_with('I') { "<…>" } else { "" };
    (!names.is_empty()).then(|| names.join("::") + arguments)
}

fn drop_namespaces(name: &str) -> String {
    name.replace(&format!("{ANONYMOUS}::"), "")
        .split_inclusive("::")
        .map(|piece| {
            let Some(text) = piece.strip_suffix("::") else { return piece };
            let before = text.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
            if is_abi_namespace(&text[before.len()..]) { before } else { piece }
        })
        .collect()
}

/// Inline namespaces that carry a version or a file's identity, and that nobody writes in source.
fn is_abi_namespace(name: &str) -> bool {
    let is_version = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    name.starts_with("_INTERNAL_")
        || (name.contains("_SM_") && name.split('_').any(is_version))
        || name.strip_prefix("__").is_some_and(|rest| is_version(rest.trim_start_matches("cxx")))
}

/// Replaces the contents of each outermost pair of brackets with `…` where they are longer than `longest`.
fn elide(name: &str, (open, close): (char, char), longest: usize) -> String {
    let mut short = String::new();
    let mut inside = String::new();
    let mut depth = 0;
    for (at, c) in name.char_indices() {
        let in_operator =
            || matches!(c, '<' | '>') && name[..at].trim_end_matches(['<', '>', '-', '=']).ends_with("operator");
        if c == close && depth > 0 && !in_operator() {
            depth -= 1;
            if depth == 0 {
                short.push_str(if inside.chars().count() > longest { "…" } else { inside.trim_end() });
                inside.clear();
            }
        }
        if depth == 0 { &mut short } else { &mut inside }.push(c);
        if c == open && !in_operator() {
            depth += 1;
        }
    }
    short + &inside
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbas_kernels_have_their_names_in_python() {
        assert_eq!(demangle("_ZN8__main__5outer12_3clocals_3e5clearB2v1B6cw51cXEx"), "outer::clear(long long)");
    }

    #[test]
    fn plain_and_short_names_stay_whole() {
        assert_eq!(shorten("main"), "main");
        assert_eq!(shorten("_Z4fillPff"), "fill(float*, float)");
        assert_eq!(shorten("_Z3sumIiLi256EEvPT_"), "sum<int, 256>(int*)");
        assert_eq!(shorten("Grid::operator<<(int)"), "Grid::operator<<(int)");
    }

    #[test]
    fn openmp_constructs_are_named_after_their_functions() {
        assert_eq!(
            quoted("__omp_offloading_fe_9a__ZN4View5add_lEi_l14"),
            "the target region in `View::add_l` at line 14"
        );
        assert_eq!(demangle("__omp_offloading_fe_9a_main_l26_1_omp_outlined"), "target region in `main`");
        assert_eq!(demangle("count_omp_outlined_wrapper"), "parallel region in `count`");
        assert_eq!(demangle("_Z1fi_$_internalized"), "f(int)");
    }

    #[test]
    fn a_qualified_name_has_no_arguments() {
        assert_eq!(qualified("_ZN2ns3sumIiLi256EEEvPT_"), "ns::sum");
    }

    #[test]
    fn library_names_lose_their_noise() {
        let name =
            "cub::CUB_300001_SM_900::detail::Scan<cub::CUB_300001_SM_900::Policy<int, long>::Policy900, int*>(int*)";
        assert_eq!(shorten(name), "cub::detail::Scan<…>(int*)");
        assert_eq!(shorten("(anonymous namespace)::f(cuda::std::__4::plus<void>)"), "f(cuda::std::plus<void>)");
    }

    #[test]
    fn a_symbol_that_does_not_demangle_keeps_its_leading_names() {
        assert_eq!(shorten("_ZN3cub17CUB_300001_SM_90016DeviceScanKernelI???"), "cub::DeviceScanKernel<…>");
        assert_eq!(shorten("_Z99short"), "_Z99short");
    }
}
