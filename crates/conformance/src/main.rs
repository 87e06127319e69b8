fn main() -> anyhow::Result<()> {
    conformance::main()
}
