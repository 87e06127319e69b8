//! The command. It is an example, since `cargo install --git` wants to find only one executable in the workspace.

fn main() -> anyhow::Result<()> {
    conformance::main()
}
