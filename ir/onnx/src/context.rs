//! What all scopes of one import share, and the budget that ends one which would never end by itself.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;

use wavefuse_ir::graph::MAX_NODES;
use wavefuse_ir::{Builder, GraphError, NodeId, Tensor};

use crate::files::Folder;
use crate::known::Known;
use crate::{Obstacle, proto};

pub struct Context<'a> {
    pub known: RefCell<Known>,
    /// By domain, name and overload.
    pub functions: HashMap<[&'a str; 3], &'a proto::Function>,
    folder: &'a Folder,
    /// By the address of the stored tensor, so that a loop's body decodes each once.
    constants: RefCell<HashMap<usize, Result<NodeId, Obstacle>>>,
    /// Nodes so far, in every call and iteration. Functions can multiply them beyond any bound.
    visits: Cell<usize>,
    /// The limit that was passed, which ends the walk.
    exhausted: OnceCell<Obstacle>,
}

impl<'a> Context<'a> {
    pub fn new(model: &'a proto::Model, folder: &'a Folder, input_names: Vec<String>) -> Self {
        Self {
            known: RefCell::new(Known::new(input_names)),
            functions: model.functions.iter().map(|f| ([&*f.domain, &*f.name, &*f.overload], f)).collect(),
            folder,
            constants: RefCell::default(),
            visits: Cell::new(0),
            exhausted: OnceCell::new(),
        }
    }

    /// The constant that holds what `decode` makes of a tensor in the model.
    pub fn constant<Stored>(
        &self,
        graph: &mut Builder,
        stored: &Stored,
        decode: impl FnOnce(&Stored, &Folder) -> Result<Tensor, Obstacle>,
    ) -> Result<NodeId, Obstacle> {
        let add = || Ok(graph.constant(decode(stored, self.folder)?)?);
        self.constants.borrow_mut().entry(std::ptr::from_ref(stored).addr()).or_insert_with(add).clone()
    }

    /// Counts so many more nodes.
    pub fn spend(&self, nodes: usize) -> Result<(), Obstacle> {
        self.visits.update(|visits| visits + nodes);
        let what = "with its functions and loops written out, the number of the model's nodes";
        GraphError::limit(what, self.visits.get(), MAX_NODES).map_err(|error| self.exhaust(error))
    }

    /// Ends the walk with this cause.
    pub fn exhaust(&self, cause: impl ToString) -> Obstacle {
        self.exhausted.get_or_init(|| Obstacle::new(cause)).clone()
    }

    /// Fails if the walk has been ended.
    pub fn check(&self) -> Result<(), Obstacle> {
        self.exhausted.get().cloned().map_or(Ok(()), Err)
    }
}
