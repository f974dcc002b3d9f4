//! The typed operations, written once for the blocking client and the async one.

/// Defines the operations over an `execute` method. The brackets hold what makes them async.
macro_rules! operations {
    ($this:ty, [$($async:tt)?], [$($await:tt)*]) => {
        /// Reads a record.
        pub $($async)? fn get(self: $this, table: u64, key: &[u8]) -> Result<Option<Record>> {
            self.execute(&request::get(table, key), Options::default())$($await)*?.into_record()
        }

        /// Stores a record with no flags and no expiry, and returns its version.
        pub $($async)? fn put(self: $this, table: u64, key: &[u8], value: &[u8]) -> Result<u64> {
            self.put_with(table, key, value, Meta::default())$($await)*
        }

        /// Stores a record, and returns its version.
        pub $($async)? fn put_with(
            self: $this, table: u64, key: &[u8], value: &[u8], meta: Meta,
        ) -> Result<u64> {
            let request = request::put_with(table, key, value, meta, None);
            self.execute(&request, Options::default())$($await)*?.into_version()
        }

        /// Stores a record only if it has version `expected`, where 0 stands for absent. Otherwise
        /// it fails with a conflict.
        pub $($async)? fn compare_and_set(
            self: $this, table: u64, key: &[u8], expected: u64, value: &[u8],
        ) -> Result<u64> {
            let request = request::put_with(table, key, value, Meta::default(), Some(expected));
            self.execute(&request, Options::default())$($await)*?.into_version()
        }

        /// Deletes a record, and says whether it existed.
        pub $($async)? fn delete(self: $this, table: u64, key: &[u8]) -> Result<bool> {
            self.execute(&request::delete(table, key), Options::default())$($await)*?.into_deleted()
        }

        /// Reads several records at one point in time.
        pub $($async)? fn multiget(
            self: $this, table: u64, keys: &[&[u8]],
        ) -> Result<Vec<Option<Record>>> {
            let mut scratch = Vec::new();
            let request = request::multiget(&mut scratch, table, keys);
            self.execute(&request, Options::default())$($await)*?.into_records()
        }

        /// Stores several records, all or none, and returns their version.
        pub $($async)? fn multiput(
            self: $this, table: u64, records: &[(&[u8], &[u8])],
        ) -> Result<u64> {
            let mut scratch = Vec::new();
            let request = request::multiput(&mut scratch, table, records);
            self.execute(&request, Options::default())$($await)*?.into_version()
        }

        /// Reads one page of the records whose keys start with `prefix`, in one table, or with `None`
        /// in all. The first cursor is 0, and each page names the next.
        pub $($async)? fn scan(
            self: $this, table: impl Into<Option<u64>>, prefix: &[u8], cursor: u64,
        ) -> Result<Page> {
            let request = request::scan(table.into(), prefix, cursor);
            self.execute(&request, Options::default())$($await)*?.into_page()
        }

        /// Calls `EXTENSION.FUNCTION` wherever that is faster, and returns its reply.
        pub $($async)? fn call(self: $this, name: &str, args: &[u8]) -> Result<Vec<u8>> {
            self.call_with(name, args, Options::default())$($await)*
        }

        /// The same, with options or an [`At`](crate::At).
        pub $($async)? fn call_with(
            self: $this, name: &str, args: &[u8], options: impl Into<Options>,
        ) -> Result<Vec<u8>> {
            match self.execute(&request::call(name, args), options.into())$($await)*? {
                Reply::Trace(trace) => trace.result,
                reply => reply.into_bytes(),
            }
        }

        /// Runs a call at the server, commits nothing, and says what it read and would have written.
        pub $($async)? fn trace(self: $this, name: &str, args: &[u8]) -> Result<Trace> {
            let options = Options { dry_run: true, ..Options::default() };
            self.execute(&request::call(name, args), options)$($await)*?.into_trace()
        }
    };
}
pub(crate) use operations;
