#![no_std]
#![forbid(unsafe_code)]
//! Everyday Rust. Comments and strings may say unsafe, extern "C" or include_str!("x").

use alloc::borrow::Cow;
use core::fmt::{self, Display, Write};
use skelf_sdk::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use skelf_sdk::{Db, Result};
use skelf_sdk::{FromBytes, Immutable, IntoBytes, KnownLayout};

static NAMES: [&str; 2] = ["unsafe { fn() }", "g::<dyn T> PointerCoercion(ReifyFnPointer"];
const LIMIT: usize = 3;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Point {
    x: f32,
    y: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Wide<'a, T> {
    a: u8,
    b: u16,
    c: &'a str,
    d: Vec<T>,
    e: Option<T>,
    f: (u8, char),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
enum Shape {
    #[default]
    Dot,
    Circle(f64),
    Box {
        width: f64,
        height: f64,
    },
}

trait Area: fmt::Debug {
    const SIDES: u8 = 0;
    fn area(&self) -> f64;
}

trait Named {
    fn name(&self) -> &'static str;
}

impl Area for Shape {
    fn area(&self) -> f64 {
        match *self {
            Shape::Circle(radius) if radius >= 0.0 => core::f64::consts::PI * radius * radius,
            Shape::Box { width, height } => width * height,
            _ => 0.0,
        }
    }
}

impl Named for Shape {
    fn name(&self) -> &'static str {
        NAMES[usize::from(matches!(self, Shape::Dot | Shape::Circle(_)))]
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>8.2}", self.area())
    }
}

impl core::error::Error for Shape {}

mod counting {
    pub struct Countdown(pub u32);

    impl Iterator for Countdown {
        type Item = u32;
        fn next(&mut self) -> Option<u32> {
            self.0 = self.0.checked_sub(1)?;
            Some(self.0)
        }
    }

    pub fn words(text: &str) -> impl Iterator<Item = String> + '_ {
        text.split(['"', '<', '\'']).map(str::to_owned)
    }

    pub fn keep<T, F: Fn(&T) -> bool>(items: Vec<T>, wanted: F) -> Vec<T> {
        items.into_iter().filter(|item| wanted(item)).collect()
    }
}

fn describe(named: &dyn Named, shown: &dyn Display) -> String {
    format!("{} {shown}", named.name())
}

pub async fn depth(db: &Db, left: usize) -> Result<usize> {
    db.yield_now().await;
    if left == 0 { Ok(0) } else { Ok(1 + Box::pin(depth(db, left - 1)).await?) }
}

pub async fn shapes(db: &Db) -> Result<()> {
    let point = Point::read_from_bytes(db.args()).map_err(|_| "not a point")?;
    let shapes = vec![
        Shape::default(),
        Shape::Circle(point.x.into()),
        Shape::Box { width: 1.5, height: point.y.into() },
    ];
    let (mut text, env, cfg) = (String::new(), Shape::SIDES, LIMIT);
    for shape in &shapes {
        assert!(!(shape.area() < 0.0), "negative: {shape:?}");
        writeln!(text, "{} {} {}", describe(shape, shape), env, cfg).map_err(|_| "no room")?;
    }
    let levels = core::pin::pin!(depth(db, LIMIT)).await?;
    assert_eq!(levels, LIMIT);
    db.resp(point.as_bytes())?;
    db.resp(text.as_bytes())
}

pub async fn containers(db: &Db) -> Result<()> {
    let text: Cow<str> = String::from_utf8_lossy(db.args());
    let mut counts = BTreeMap::<String, u32>::new();
    counting::words(&text).for_each(|word| *counts.entry(word).or_default() += 1);
    let mut even = counting::keep(counting::Countdown(9).collect(), |n| n % 2 == 0);
    even.sort_by_key(|n| core::cmp::Reverse(*n));
    let set: BTreeSet<_> = counts.values().chain(&even).copied().collect();
    let (heap, queue) = (BinaryHeap::from(even), VecDeque::from([1u128 << 100]));
    let Some(top) = heap.peek() else { unreachable!() };
    let wide = Wide::<u8>::default();
    db.resp(
        format!("{set:?} {top} {} {:#?}", queue[0] / u128::from(*top), wide.clone().max(wide))
            .as_bytes(),
    )
}

pub async fn r#type(db: &Db) -> Result<()> {
    db.resp(
        skelf_sdk::json::json!({ "length": db.args().len(), "list": [1, null] })
            .to_string()
            .as_bytes(),
    )
}

macro_rules! constant_reply {
    ($(#[$meta:meta])* $name:ident => $text:expr) => {
        $(#[$meta])*
        pub async fn $name(db: &Db) -> Result<()> {
            db.resp(concat!(stringify!($name), $text).as_bytes())
        }
    };
}

constant_reply! {
    /// Says its own name.
    made_by_macro => "!"
}

#[cfg(test)]
mod tests {
    extern crate std;

    #[test]
    fn tests_may_do_anything() {
        println!("{}", unsafe { std::mem::zeroed::<u8>() });
    }
}
