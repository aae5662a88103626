//! The routes under `/relay`.

mod accounts;
mod agents;
mod channels;
mod contacts;
mod directory;
mod inbox;
mod queues;
mod remote;
mod tasks;
mod trees;
mod usage;
mod work;

use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    agents::add_routes(table);
    accounts::add_routes(table);
    directory::add_routes(table);
    contacts::add_routes(table);
    remote::add_routes(table);
    tasks::add_routes(table);
    trees::add_routes(table);
    work::add_routes(table);
    inbox::add_routes(table);
    channels::add_routes(table);
    usage::add_routes(table);
    queues::add_routes(table);
}
