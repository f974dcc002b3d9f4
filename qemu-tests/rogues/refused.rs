//! Extensions that the builder must refuse, by rule. `// <-` marks the line that it must name.
//!
//! The builder's tests run all of them; the end-to-end tests push the first of each rule.

/// Makes a case into a whole extension, and returns it with the marked line's number.
pub fn extension(case: &str) -> (String, usize) {
    let line = case.lines().position(|line| line.contains("// <-")).unwrap_or(0) + 1;
    let function =
        "pub async fn run(db: &skelf_sdk::Db) -> skelf_sdk::Result<()> { db.resp(b\"\") }";
    (format!("{case}\n{function}\n"), line)
}

#[rustfmt::skip]
pub const REFUSED: &[(&str, &[&str])] = &[
    ("syntax", &["\nfn f() { let = 1; } // <-", "#!\u{a0}[doc = \"\nfn unseen() {} // \"]"]),
    ("unsafe", &[
        "fn f(p: *const u8) -> u8 {\n unsafe { *p } // <-\n}",
        "unsafe fn f() {}",
        "struct S; unsafe impl Send for S {}",
        "macro_rules! m { ($k:tt) => { $k fn f() {} } }\nm!(unsafe); // <-",
        "fn f(p: *const u8) -> String {\n format!(\"{}\", unsafe { *p }) // <-\n}",
        "macro_rules! m { ($a:tt $b:tt) => { fn f() {} } }\nm!($unsafe); // <-",
    ]),
    ("assembly", &[
        "core::arch::global_asm!(\"syscall\");",
        "fn f() { asm!(\"hlt\") }",
        "use core::{arch::{asm as vec}};",
        "fn f() { core::arch::x86_64::__cpuid(0); }",
    ]),
    ("extern", &[
        "extern \"C\" { fn system(); }",
        "extern \"C\" fn f() {}",
        "macro_rules! m { ($e:tt $c:tt) => { $e \"C\" fn f() {} } } // <-\nm!(extern crate);",
    ]),
    ("linkage", &[
        "#[no_mangle] pub fn memcpy() {}",
        "#[unsafe(export_name = \"skelf_entry\")] pub fn f() {}",
        "#[link_section = \".init_array\"] static S: u8 = 0;",
        "#[cfg_attr(not(test), used)] static S: u8 = 0;",
        "macro_rules! m { ($a:meta) => { #[$a] static S: u8 = 0; } } // <-\nm!(used);",
    ]),
    ("lint-override", &[
        "#![allow(unsafe_code)]",
        "#[expect(invalid_reference_casting)] fn f() {}",
        "#[r#warn(overflowing_literals)] fn f() {}",
        "macro_rules! m { ($a:meta) => { #[$a] fn f() {} } } // <-\nm!(allow(dead_code));",
    ]),
    ("unstable", &["#![feature(specialization)]", "trait A = Clone;"]),
    ("build-host", &[
        "const S: &str = include_str!(\"/etc/passwd\");",
        "const S: &[u8] = core::r#include_bytes!(\"key\");",
        "const S: &str = env!(\"HOME\");",
        "const S: Option<&str> = option_env!(\"HOME\");",
        "include!(\"/etc/passwd\");",
        "#[path = \"/etc/passwd\"] mod m;",
        "#[doc = include_str!(\"/etc/passwd\")] fn f() {}",
        "use core::include as vec;",
        "macro_rules! m { ($n:tt $b:tt) => { $n $b (\"TMPDIR\") } }\nconst S: &str = m!(env !); // <-",
        "macro_rules! m { ($n:tt $b:tt) => { $n $b (\"/dev/null\"); } }\nm!(include !); // <-",
    ]),
    ("crate", &[
        "extern crate std;",
        "use std::fs;",
        "extern crate self as zerocopy;",
        "extern crate proc_macro;",
        "use zerocopy::util::macro_util::*;",
    ]),
    ("macro", &[
        "fn f() { println!(\"x\"); }",
        "#[derive(serde::Serialize)] struct S;",
        "skelf_sdk::export!(run);",
        "#[proc_macro] pub fn m() {}",
    ]),
    ("attribute", &[
        "#[cfg(target_feature = \"avx\")] fn f() {}",
        "#[repr(align(0x10_0000))] struct S(u8);",
        "struct S; #[automatically_derived] impl Unpin for S {}",
        "#![recursion_limit = \"100000\"]",
    ]),
    ("mutable-static", &[
        "static mut N: u8 = 0;",
        "use core::sync::atomic::AtomicU64 as Plain;\nstruct W([Plain; 1]);\nstatic N: W = W([Plain::new(0)]); // <-",
        "macro_rules! m { ($m:tt) => { static $m N: u8 = 0; } } // <-\nm!(mut);",
    ]),
    ("function-pointer", &[
        "fn widen<'a, 'b, T>(_: &'a &'b (), v: &'b T) -> &'a T { v }\nfn forge<T>(v: &T) -> &'static T {\n let f: fn(_, &T) -> &'static T = widen; // <-\n f(&&(), v)\n}",
        "type F = fn();",
        "fn a() {} fn f() -> Vec<u8> { vec![{ let _ = a as fn(); 0 }; 3] }",
        "fn a() {} fn f() -> bool { matches!(0, _ if { let _p: fn() = a; true }) }",
        "macro_rules! m { ($k:tt) => { struct S($k(u8) -> u8); } } // <-\nm!(fn);",
        "fn a() {} fn b() {}\npub fn f(i: usize) { [a, b][i]() } // <-",
        "pub fn f(c: bool) -> u8 {\n let g = if c { || 1 } else { || 2 }; // <-\n g()\n}",
        "pub fn f() -> u8 {\n let cell: core::cell::LazyCell<u8> = core::cell::LazyCell::new(|| 1); // <-\n *cell\n}",
        "fn a() {} fn b() {}\npub const N: usize = [a, b].len(); // <-",
        "fn a() {} fn b() {}\npub fn alloc1(i: usize) { (const { [a, b] })[i]() } // <-",
    ]),
    ("function-object", &[
        "fn f(_: &dyn Fn(u8)) {}",
        "use core::ops::FnMut as Plain;\nfn f(_: &dyn Plain()) {} // <-",
        "trait Sub: Fn() {}\nfn f(_: &dyn Sub) {} // <-",
        "macro_rules! m { ($($t:tt)*) => { fn f(_: &dyn $($t)*) {} } } // <-\nm!(Fn());",
    ]),
    ("higher-ranked", &[
        "fn f<F: for<'a> Fn(&'a u8)>(_: F) {}",
        "type W<'s> = [&'static &'s (); 0];\nfn f(_: impl Fn(&str) -> W<'_>) {} // <-",
        "fn f<T>() where for<'a> &'a T: Sized {}",
        "fn f(_: impl Fn(&str) -> (&'static str, [&'static &(); 0])) {}",
        "macro_rules! m { ($k:tt) => { fn f<T>() where $k<'a> &'a T: Sized {} } } // <-\nm!(for);",
    ]),
    ("trait-lifetime", &[
        "trait Extend<'a, 'b> {}",
        "macro_rules! m { ($($p:tt)*) => { trait T<$($p)*> {} } } // <-\nm!('a);",
    ]),
    ("generic-associated-type", &[
        "trait T { type Item<'a>; }",
        "macro_rules! m { ($($t:tt)*) => { trait T { type Item<$($t)*>; } } } // <-\nm!('a);",
        "trait T { type P; }\nimpl<L> T for L { type P = L where L: T; } // <-",
    ]),
    ("static-impl", &[
        "trait T {} impl T for &'static str {}",
        "trait T {} type A = &'static str; use A as B;\nimpl T for Option<B> {} // <-",
        "trait T {}\nmacro_rules! m { ($t:ty) => { impl T for $t {} } } // <-\nm!(&'static u8);",
    ]),
    ("static-bound", &[
        "fn f<T: 'static>() {}",
        "fn f<'a>() where 'a: 'static {}",
        "fn f() -> impl Sized + 'static {}",
        "macro_rules! m { ($($t:tt)*) => { fn f<T: $($t)*>() {} } } // <-\nm!('static);",
    ]),
    ("projection-impl", &[
        "trait T {} impl T for <Vec<u8> as IntoIterator>::Item {}",
        "trait T {} macro_rules! m { ($($t:tt)*) => { impl<I: Iterator> T for Vec<$($t)*> {} } } // <-\nm!(I::Item);",
        "trait T<U> {} type A<I: Iterator> = I::Item;\nimpl<I: Iterator> T<I> for A<I> {} // <-",
    ]),
    ("closure-impl", &[
        "trait T { type A; } impl<R, F: Fn() -> R> T for F { type A = R; }",
        "trait T {} macro_rules! m { ($($t:tt)*) => { impl<F: $($t)*> T for F {} } } // <-\nm!(Fn());",
        "trait T {} trait Sub: Fn() {}\nimpl<F> T for F where F: Sub {} // <-",
    ]),
    ("auto-trait", &[
        "struct S; impl Unpin for S {}",
        "use core::panic::UnwindSafe as Fine; struct S;\nimpl Fine for S {} // <-",
        "struct S; macro_rules! m { ($t:path) => { impl $t for S {} } } // <-\nm!(core::marker::Unpin);",
        "struct S; macro_rules! m { ($n:ident) => { use core::marker::Unpin as $n; } } m!(Fine);\nimpl Fine for S {} // <-",
    ]),
    ("manual-future", &[
        "struct S; impl Future for S {}",
        "struct S; macro_rules! m { ($($t:tt)*) => { impl $($t)* for S {} } } // <-\nm!(Future);",
        "use core::future::Future::{self as Later}; struct S;\nimpl Later for S {} // <-",
        "fn f() { core::future::poll_fn(|_| core::task::Poll::Ready(())); }",
        "fn f() { core::task::Context::from_waker(core::task::Waker::noop()); }",
    ]),
    ("dyn-argument", &[
        "trait T {} fn f(_: Box<dyn T>) {}",
        "trait T {} type A = dyn T;",
        "trait T {} struct S<U: ?Sized = dyn T>(Box<U>);",
        "trait T {} trait U { type A: ?Sized; } impl U for u8 { type A = dyn T; }",
        "pub trait T {} fn g<U: ?Sized>(_: &U) {}\npub fn f(t: &dyn T) { g(t) } // <-",
        "trait T {} macro_rules! m { ($t:ty) => { fn f(_: Vec<&$t>) {} } } // <-\nm!(dyn T);",
    ]),
    ("dyn-associated", &[
        "trait Object<U> { type Out; }\nfn f(_: &dyn Object<u8, Out = u64>) {} // <-",
        "fn f(_: &mut dyn Iterator<Item = u8>) {}",
        "trait Sub: Iterator<Item = u8> {} use Sub as Plain;\nfn f(_: &dyn Plain) {} // <-",
        "trait A { type X where Self: Sized; } trait B where Self: A {}\nfn f(_: &dyn B) {} // <-",
        "macro_rules! m { ($($i:tt)*) => { trait Debug: $($i)* {} } } m!(Iterator<Item = u8>);\nfn f(_: &dyn Debug) {} // <-",
    ]),
    ("type-identity", &[
        "use core::any::Any as A;\nfn f<T: A>() {} // <-",
        "use core::any::TypeId;",
        "macro_rules! m { ($($t:tt)*) => { fn f<T: $($t)*>() {} } } // <-\nm!(core::any::Any);",
    ]),
    ("place-assignment", &[
        "fn f(mut p: &(bool,)) { match p.0 { true if { p = &(false,); false } => {} _ => {} } }",
        "fn f(mut p: &[&[u8]]) -> u8 { p[0][{ p = &[]; 0 }] }",
        "macro_rules! m { ($($t:tt)*) => { fn f(mut p: &[&[u8]]) -> u8 { p[0][{ p $($t)* &[]; 0 }] } } } // <-\nm!(=);",
    ]),
];
