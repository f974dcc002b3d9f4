//! The three runs of rustc: expand, compile, and link with the glue.

use crate::sandbox::Sandbox;
use crate::subset::{self, Judged};
use crate::{BuildError, Compiled, Rule, Source};

const COMMON: &[&str] = &[
    "--edition=2024",
    "--color=never",
    "-Ldependency=/sdk",
    "--extern=skelf_sdk=/sdk/libskelf_sdk.rlib",
];

/// Every run has the same configuration, so that the code judged is the code compiled.
const CODE: &[&str] = &[
    "-Copt-level=3",
    "-Cpanic=abort",
    "-Coverflow-checks=on",
    "-Ccodegen-units=1",
    "-Cforce-unwind-tables=no",
    "--remap-path-prefix=/src/=",
];

const TENANT: &[&str] = &[
    "--crate-name=extension",
    "--crate-type=rlib",
    "--extern=std=/sdk/libskelf_prelude.rlib",
    "--extern=zerocopy=/sdk/libzerocopy.rlib",
    "--extern=alloc",
    "--forbid=unsafe_code",
    "--allow=warnings",
];

const EXPAND: &[&str] = &["-Zunpretty=expanded", "-o/out/expanded", "--emit=dep-info=/out/inputs"];

/// MIR is left unoptimised, so that it holds the tenant's code and nothing inlined. LLVM does the rest.
const COMPILE: &[&str] = &[
    "--emit=link,mir=/out/mir",
    "--out-dir=/out",
    "-Zmir-opt-level=0",
    "-Zmir-include-spans=on",
    "-Clinker-plugin-lto",
];

const LINK: &[&str] = &[
    "/out/glue.rs",
    "-o/out/elf",
    "--crate-type=cdylib",
    "--extern=extension=/out/libextension.rlib",
    "-Clto",
    "-Cstrip=symbols",
    "-Clinker=rust-lld",
    "-Clinker-flavor=ld.lld",
    "-Clink-args=-z now -z relro -z separate-code -Bsymbolic --no-eh-frame-hdr -T /out/link.ld",
];

/// The toolchain's `alloc` was compiled to unwind, though nothing ever does. Its tables are dropped,
/// and with them a writable pointer; its landing pads still need one symbol.
const LINKER_SCRIPT: &str = "SECTIONS { /DISCARD/ : { *(.eh_frame .gcc_except_table* .data.DW.ref.*) } } INSERT AFTER .text;";
const GLUE: &str = "#![no_std]
#[unsafe(no_mangle)]
extern \"C\" fn _Unwind_Resume() -> ! { unsafe { core::arch::asm!(\"ud2\", options(noreturn)) } }
";

pub(crate) fn compile(sandbox: &Sandbox, judged: &Judged) -> Result<Compiled, BuildError> {
    let functions = judge_expansion(sandbox, judged)?;
    judge_mir(sandbox, judged)?;
    if functions.is_empty() {
        return Err(BuildError::Source(format!(
            "{} has nothing to call: add a `pub async fn name(db: &Db) -> Result<()>` to it",
            judged.root
        )));
    }
    let paths: Vec<_> = functions.iter().map(|name| format!("extension::{name}")).collect();
    sandbox.write("out/glue.rs", &format!("{GLUE}skelf_sdk::export!({});", paths.join(", ")))?;
    sandbox.write("out/link.ld", LINKER_SCRIPT)?;
    sandbox.rustc([COMMON, CODE, LINK].concat())?;
    let functions = functions.iter().map(|name| name.trim_start_matches("r#").to_owned()).collect();
    Ok(Compiled { elf: sandbox.read("out/elf")?, functions })
}

fn judge_expansion(sandbox: &Sandbox, judged: &Judged) -> Result<Vec<String>, BuildError> {
    judged
        .files_to_expand
        .iter()
        .try_for_each(|(path, text)| sandbox.write(&format!("src/{path}"), text))?;
    sandbox.rustc([COMMON, CODE, TENANT, EXPAND, &[&judged.root]].concat())?;
    let (expanded, inputs) = (sandbox.read_text("out/expanded")?, sandbox.read_text("out/inputs")?);
    Ok(subset::check_expansion(judged, &expanded, &inputs)?)
}

fn judge_mir(sandbox: &Sandbox, judged: &Judged) -> Result<(), BuildError> {
    judged.files.iter().try_for_each(|(path, text)| sandbox.write(&format!("src/{path}"), text))?;
    sandbox.rustc([COMMON, CODE, TENANT, COMPILE, &[&judged.root]].concat())?;
    Ok(subset::check_mir(judged, &sandbox.read_text("out/mir")?)?)
}

/// MIR's layout is no promise of rustc's. A compiler on which the last pass has gone blind is refused.
pub(crate) fn check_compiler(sandbox: &Sandbox) -> Result<(), BuildError> {
    const CANARY: &str = "pub fn f(d: &dyn core::fmt::Debug) {\n[|| 1, || 2];\nSome(d);\n}";
    let judged = subset::check_source(&Source::single("canary", CANARY)?)?;
    match judge_mir(sandbox, &judged) {
        Err(BuildError::Refused(found))
            if found
                .iter()
                .map(|r| (r.place.line, r.rule))
                .eq([(2, Rule::FunctionPointer), (3, Rule::DynArgument)]) =>
        {
            Ok(())
        }
        Ok(()) | Err(BuildError::Refused(_)) => Err(BuildError::Missing(crate::Missing::rust(
            "the builder cannot read this rustc's output",
        ))),
        Err(other) => Err(other),
    }
}
