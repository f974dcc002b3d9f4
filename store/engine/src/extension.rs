//! A tenant's installed code.

use alloc::{format, string::String, sync::Arc, vec::Vec};

use arrayvec::ArrayString;
use skelf_loader::{Artifact, Program};
use skelf_wire::stats::CallStats;
use spin::mutex::SpinMutex;

use crate::call::{Habit, PROBE_SLICE_NS, SLICE_NS};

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
// What every call reads comes first.
#[repr(C)]
pub(crate) struct Function {
    pub code: Arc<Code>,
    pub entry: skelf_loader::Function,
    pub outlasts_probe: Habit<PROBE_SLICE_NS>,
    pub outlasts_slice: Habit<SLICE_NS>,
    /// `EXTENSION.FUNCTION`.
    pub name: ArrayString<{ 2 * Artifact::MAX_NAME_BYTES + 1 }>,
    pub version: u64,
    /// Shared with the function of the same name in the version before.
    pub stats: Arc<SpinMutex<CallStats>>,
}

impl Function {
    #[inline]
    pub fn is(&self, name: &[u8]) -> bool {
        skelf_table::same_bytes(self.name.as_bytes(), name)
    }
}

impl Extension {
    pub(crate) fn new(name: &str, version: u64, code: Arc<Code>, before: Option<&Self>) -> Self {
        let function = |short: &String| {
            let name = ArrayString::from(&format!("{name}.{short}")).ok()?;
            let earlier = before.and_then(|before| before.function(name.as_bytes()));
            let stats = earlier.map_or_else(Arc::default, |earlier| earlier.stats.clone());
            let entry = code.program.function(short)?;
            let (outlasts_probe, outlasts_slice) = (Habit::new(), Habit::new());
            Some(Arc::new(Function {
                name,
                version,
                code: code.clone(),
                entry,
                outlasts_probe,
                outlasts_slice,
                stats,
            }))
        };
        let functions = code.program.functions().iter().filter_map(function).collect();
        Self { name: name.into(), version, code, functions }
    }

    pub(crate) fn function(&self, full_name: &[u8]) -> Option<&Arc<Function>> {
        self.functions.iter().find(|function| function.is(full_name))
    }
}
