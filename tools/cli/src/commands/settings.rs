//! The flags of `tenant add` and `tenant set`.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use skelf_control::{Limit, Setting, Settings};

type Switch = (&'static str, fn(bool) -> Setting, fn(&Settings) -> bool, &'static str);

const SWITCHES: [Switch; 5] = [
    ("evict", Setting::Evict, |s| s.evict, "Be a cache: when full, drop cold records"),
    ("durable", Setting::Durable, |s| s.durable, "Put each write on disk before acknowledging it"),
    ("keep", Setting::Keep, |s| s.keep, "Save a cache's records in snapshots too"),
    ("local", Setting::Local, |s| s.local, "Let processes on the server's machine map the records"),
    ("frozen", Setting::Frozen, |s| s.frozen, "Refuse writes"),
];
const MEMCACHED_PORT: &str = "memcached-port";

/// The settings that were given. The limits' flags come from [`Limit::ALL`].
pub struct Changes(pub Vec<Setting>);

fn flag(limit: Limit) -> String {
    limit.name().replace('_', "-")
}

impl Args for Changes {
    fn augment_args(command: Command) -> Command {
        let switches = SWITCHES.map(|(name, _, _, help)| {
            let switch = Arg::new(name).long(name).help(help).value_name("BOOL");
            let switch = switch.num_args(0..=1).require_equals(true).default_missing_value("true");
            switch.value_parser(clap::builder::BoolishValueParser::new()).hide_possible_values(true)
        });
        let port = Arg::new(MEMCACHED_PORT).long(MEMCACHED_PORT).value_name("PORT");
        let port =
            port.help("Serve table 0 to memcached clients here, with no login; 0 stops that");
        let limits = Limit::ALL.iter().map(|&limit| {
            let argument = Arg::new(flag(limit)).long(flag(limit)).help(limit.about());
            let argument = argument.value_name("AMOUNT").help_heading("Limits");
            argument.value_parser(move |text: &str| limit.parse(text))
        });
        command.args(switches).arg(port.value_parser(value_parser!(u16))).args(limits)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Changes {
    fn from_arg_matches(given: &ArgMatches) -> Result<Self, clap::Error> {
        let limit = |&limit| Some(Setting::Limit(limit, *given.get_one(&flag(limit))?));
        let switches =
            SWITCHES.iter().filter_map(|(name, set, ..)| Some(set(*given.get_one(name)?)));
        let port = given.get_one(MEMCACHED_PORT).map(|&port| Setting::MemcachedPort(Some(port)));
        Ok(Self(Limit::ALL.iter().filter_map(limit).chain(switches).chain(port).collect()))
    }

    fn update_from_arg_matches(&mut self, given: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(given).map(|changes| self.0.extend(changes.0))
    }
}

/// The switches that are on, and the memcached port.
pub fn options(settings: &Settings) -> String {
    let on = SWITCHES.iter().filter(|switch| switch.2(settings)).map(|switch| switch.0.to_owned());
    let port = settings.memcached_port.map(|port| format!("{MEMCACHED_PORT}={port}"));
    on.chain(port).collect::<Vec<_>>().join(" ")
}

/// Every setting, under the name of its flag.
pub fn rows(settings: &Settings) -> impl Iterator<Item = [String; 2]> {
    let limits = Limit::ALL.iter().map(|&l| [flag(l), l.unit().format(l.get(&settings.limits))]);
    let switches =
        SWITCHES.iter().map(|(name, _, get, _)| [name.to_string(), get(settings).to_string()]);
    let port = [MEMCACHED_PORT.into(), settings.memcached_port.unwrap_or(0).to_string()];
    limits.chain(switches).chain([port])
}
