//! What every service runs on: a private runtime, loopback ports, the clock and the token check.

use std::net::{Ipv4Addr, SocketAddr};
use std::{panic, thread};

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};

use crate::auth::Auth;
use crate::clock::Clock;
use crate::{Error, Result};

/// A tokio runtime that can be used and dropped on any thread, even one of another runtime.
/// Tokio forbids blocking there, so whatever blocks is given a thread of its own.
#[derive(Debug)]
pub struct Runtime {
    handle: tokio::runtime::Handle,
    owned: Option<tokio::runtime::Runtime>,
}

impl Runtime {
    /// Starts the runtime's threads.
    pub fn start() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("sandbox")
            .enable_all()
            .build()
            .map_err(Error::io("start the sandbox's threads"))?;
        Ok(Self { handle: runtime.handle().clone(), owned: Some(runtime) })
    }

    /// Runs a task until it ends or the runtime is dropped.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.handle.spawn(task);
    }

    /// Runs a future to its end.
    pub fn block_on<T: Send>(&self, future: impl Future<Output = T> + Send) -> T {
        on_another_thread(|| self.handle.block_on(future))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        on_another_thread(|| drop(self.owned.take()));
    }
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|p| panic::resume_unwind(p))
}

/// What a service is given to start on. Dropping it closes every port and connection.
#[derive(Debug)]
pub struct Host {
    /// Runs the servers.
    pub runtime: Runtime,
    /// The time that they see.
    pub clock: Clock,
    /// The token that they demand.
    pub auth: Auth,
    /// The ports to try, in the order in which services ask, and how many have asked.
    ports: Mutex<(Vec<u16>, usize)>,
}

impl Host {
    /// A host with nothing on it yet, which takes `ports` in turn as far as they are free.
    pub fn start(ports: Vec<u16>) -> Result<Self> {
        let (clock, auth) = Default::default();
        Ok(Self { runtime: Runtime::start()?, clock, auth, ports: Mutex::new((ports, 0)) })
    }

    /// The ports that it listens on, in the order in which they were asked for.
    pub fn ports(&self) -> Vec<u16> {
        let (ports, asked) = &*self.ports.lock();
        ports[..*asked].to_vec()
    }

    /// Binds a free port on 127.0.0.1.
    pub fn listen(&self) -> Result<(TcpListener, SocketAddr)> {
        let (ports, asked) = &mut *self.ports.lock();
        ports.resize(ports.len().max(*asked + 1), 0);
        let choices = [ports[*asked], 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let bind = async {
            let listener = TcpListener::bind(&choices[..]).await?;
            let address = listener.local_addr()?;
            Ok((listener, address))
        };
        let (listener, address) =
            self.runtime.block_on(bind).map_err(Error::io("listen on 127.0.0.1"))?;
        ports[*asked] = address.port();
        *asked += 1;
        Ok((listener, address))
    }

    /// Serves HTTP on a port from [`Host::listen`].
    pub fn serve_http(&self, listener: TcpListener, router: Router) {
        // Only latency depends on the option.
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        self.runtime.spawn(axum::serve(listener, router).into_future());
    }

    /// Serves gRPC on a free port. Every call's token is checked, and other methods than those of
    /// `routes` are refused by name.
    pub fn serve_grpc(&self, routes: Routes) -> Result<SocketAddr> {
        let (listener, address) = self.listen()?;
        let gate = middleware::from_fn_with_state(self.auth.clone(), gate);
        let routes = Routes::from(routes.into_axum_router().layer(gate));
        let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
        self.runtime.spawn(Server::builder().add_routes(routes).serve_with_incoming(connections));
        Ok(address)
    }
}

async fn gate(State(auth): State<Auth>, request: Request, next: Next) -> Response {
    if let Err(reason) = auth.check(request.headers()) {
        return Status::unauthenticated(reason).into_http();
    }
    let uri = request.uri().clone();
    let response = next.run(request).await;
    match Status::from_header_map(response.headers()) {
        Some(status) if status.code() == Code::Unimplemented && status.message().is_empty() => {
            let method = uri.path().trim_start_matches('/');
            Status::unimplemented(format!("the sandbox does not implement {method}")).into_http()
        }
        _ => response,
    }
}
