//! A tenant's installed code.

use alloc::{format, string::String, sync::Arc, vec::Vec};

use skelf_loader::Program;
use skelf_wire::stats::CallStats;
use spin::mutex::SpinMutex;

/// A loaded artifact. Tenants that push the same one share it.
pub struct Code {
    /// The mapped pages.
    pub program: Program,
    /// The signed bytes, for clients that run it themselves.
    pub artifact: Vec<u8>,
}

/// One version of an extension. Calls in flight keep it alive after it is replaced.
pub struct Extension {
    /// The name that calls use.
    pub name: String,
    /// Rises with each push or rollback.
    pub version: u64,
    /// What runs.
    pub code: Arc<Code>,
    pub(crate) functions: Vec<Arc<Function>>,
}

/// One callable function of one version.
pub(crate) struct Function {
    /// `EXTENSION.FUNCTION`.
    pub name: String,
    pub version: u64,
    pub code: Arc<Code>,
    pub entry: skelf_loader::Function,
    /// Shared with the function of the same name in the version before.
    pub stats: Arc<SpinMutex<CallStats>>,
}

impl Extension {
    pub(crate) fn new(name: &str, version: u64, code: Arc<Code>, before: Option<&Self>) -> Self {
        let function = |short: &String| {
            let name = format!("{name}.{short}");
            let earlier = before.and_then(|before| before.function(name.as_bytes()));
            let stats = earlier.map_or_else(Arc::default, |earlier| earlier.stats.clone());
            let entry = code.program.function(short)?;
            Some(Arc::new(Function { name, version, code: code.clone(), entry, stats }))
        };
        let functions = code.program.functions().iter().filter_map(function).collect();
        Self { name: name.into(), version, code, functions }
    }

    pub(crate) fn function(&self, full_name: &[u8]) -> Option<&Arc<Function>> {
        self.functions.iter().find(|function| function.name.as_bytes() == full_name)
    }
}
