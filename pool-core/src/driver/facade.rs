//! The part of a driver's public types that is the same for all drivers. A macro, because only the
//! crate that defines a type can give it its own query methods beside these.

/// Defines a driver crate's `Pool` around `$driver`, and gives `$connection` its common methods.
/// `$connection` must have a field `lease` and a function `new(Lease)`.
#[macro_export]
macro_rules! driver_facade {
    ($(#[$doc:meta])* pub struct Pool($driver:expr) -> $connection:ty;) => {
        $(#[$doc])*
        ///
        /// Clones are cheap and share the pool. It derefs to [`pool_core::Pool`] for `status`,
        /// `report`, `close` and live control.
        #[derive(Debug, Clone)]
        pub struct Pool($crate::driver::DriverPool);

        impl Pool {
            /// Starts a pool, and proves that one login works.
            ///
            /// # Errors
            /// `Config` if the settings are impossible, `Connect` if the first connect fails, or the
            /// error of a filter that does not start.
            #[track_caller]
            pub fn connect(config: $crate::Config) -> impl Future<Output = $crate::Result<Self>> + Send + 'static {
                let pool = $crate::driver::DriverPool::connect($driver, config);
                async move { pool.await.map(Self) }
            }

            /// Makes a pool without any I/O. It starts at its first borrow, and if that fails, the
            /// next one tries again.
            ///
            /// # Errors
            /// `Config` if the settings are known to be impossible.
            #[track_caller]
            pub fn lazy(config: $crate::Config) -> $crate::Result<Self> {
                $crate::driver::DriverPool::lazy($driver, config).map(Self)
            }

            /// Borrows a connection, waiting in line for at most `max_wait`. Cancel-safe.
            ///
            /// # Errors
            /// `PoolTimeout`, `QueueFull`, `Connect` or `Closed`: those for which `is_unavailable()` is true.
            /// A lazy pool can also give the error of its start.
            #[track_caller]
            #[inline]
            pub fn get(&self) -> impl Future<Output = $crate::Result<$connection>> + Send + '_ {
                self.0.borrow(::std::panic::Location::caller(), None, <$connection>::new)
            }

            /// [`get`](Self::get), with `limit` in place of `max_wait`.
            #[track_caller]
            pub fn get_timeout(&self, limit: ::std::time::Duration) -> impl Future<Output = $crate::Result<$connection>> + Send + '_ {
                self.0.borrow(::std::panic::Location::caller(), Some(limit), <$connection>::new)
            }

            /// A handle to the same pool, whose calls and borrows have these statement limits.
            #[must_use]
            pub fn with_limits(&self, limits: $crate::Limits) -> Self {
                Self(self.0.limited(limits))
            }

            #[track_caller]
            #[inline]
            fn get_for_one_call(&self) -> impl Future<Output = $crate::Result<$connection>> + Send + '_ {
                let wrap = |lease: $crate::driver::Lease| <$connection>::new(lease.for_one_call());
                self.0.borrow(::std::panic::Location::caller(), None, wrap)
            }
        }

        impl ::std::ops::Deref for Pool {
            type Target = $crate::Pool;

            fn deref(&self) -> &$crate::Pool {
                &self.0
            }
        }

        impl $connection {
            /// The physical connection's id, as logs and reports give it.
            pub fn id(&self) -> $crate::ConnectionId {
                self.lease.id()
            }

            /// Overrides the statement limits for the rest of this borrow.
            pub fn set_limits(&mut self, limits: $crate::Limits) {
                self.lease.set_limits(limits);
            }

            /// Hides the rest of this borrow's statements from the filter called `name`, as a
            /// migration needs with `"wall"`.
            pub fn skip_filter(&mut self, name: &str) {
                self.lease.skip_filter(name);
            }

            /// Has the connection closed, not pooled, when it goes back.
            pub fn retire(&self) {
                self.lease.retire();
            }

            /// Whether the connection is known to be dead, or has been taken back. No I/O.
            pub fn is_closed(&self) -> bool {
                self.lease.is_closed()
            }
        }
    };
}

/// Inside `impl Pool`: defines each method as the one of `$client`, on a connection that is borrowed
/// for the call. Generic parameters go in square brackets.
#[macro_export]
macro_rules! one_call_methods {
    ($client:ident: $(fn $name:ident$([$($generics:tt)*])?($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("[`", stringify!($client), "::", stringify!($name), "`] on a connection that is borrowed for the call.")]
        #[track_caller]
        pub fn $name$(<$($generics)*>)?(&self, $($argument: $type),*) -> impl Future<Output = $crate::Result<$output>> + Send {
            let borrow = self.get_for_one_call();
            async move { borrow.await?.$name($($argument),*).await }
        }
    )*};
}
