//! A node's attributes, each read as the type that it should have.

use wavefuse_ir::{Builder, DType, NodeId};

use super::{Node, Result};
use crate::data;
use crate::proto::{self, AttributeType};

impl<'a> Node<'a> {
    pub fn attribute(&self, name: &str, kind: AttributeType) -> Result<Option<&'a proto::Attribute>> {
        let Some((_, attribute, is_read)) = self.attributes.iter().find(|(own, ..)| *own == name) else {
            return Ok(None);
        };
        is_read.set(true);
        match attribute.r#type() == kind {
            true => Ok(Some(attribute)),
            false => Err(format!("the attribute `{name}` must be of the type {kind:?}").into()),
        }
    }

    /// What `read` gives for an attribute that must be there.
    pub fn required<'n, T>(&'n self, name: &str, read: fn(&'n Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| format!("it needs the attribute `{name}`").into())
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(|attribute| attribute.f.into()))
    }

    /// The default is an f32 as the attribute is, so that writing it out changes no result in f64.
    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f64>>> {
        let attribute = self.attribute(name, AttributeType::Floats)?;
        Ok(attribute.map(|attribute| attribute.floats.iter().map(|&value| value.into()).collect()))
    }

    pub fn string(&self, name: &str, default: &'a str) -> Result<&'a str> {
        self.attribute(name, AttributeType::String)?.map_or(Ok(default), |attribute| text(&attribute.s))
    }

    pub fn strings(&self, name: &str) -> Result<Option<Vec<&'a str>>> {
        let attribute = self.attribute(name, AttributeType::Strings)?;
        attribute.map(|attribute| attribute.strings.iter().map(|bytes| text(bytes)).collect()).transpose()
    }

    /// An element type. The code 0 is as good as none.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(data::dtype).transpose()
    }

    /// The constant that holds a dense tensor.
    pub fn tensor(&self, graph: &mut Builder, name: &str) -> Result<Option<NodeId>> {
        let stored =
            self.attribute(name, AttributeType::Tensor)?.and_then(|attribute| attribute.t.as_deref());
        stored.map(|stored| self.scope.context.constant(graph, stored, data::dense)).transpose()
    }

    pub fn sparse_tensor(&self, graph: &mut Builder, name: &str) -> Result<Option<NodeId>> {
        let attribute = self.attribute(name, AttributeType::SparseTensor)?;
        let stored = attribute.and_then(|attribute| attribute.sparse_tensor.as_deref());
        stored.map(|stored| self.scope.context.constant(graph, stored, data::sparse)).transpose()
    }

    pub fn subgraph(&self, name: &str) -> Result<Option<&'a proto::Graph>> {
        Ok(self.attribute(name, AttributeType::Graph)?.and_then(|attribute| attribute.g.as_deref()))
    }
}

fn text(bytes: &[u8]) -> Result<&str> {
    Ok(str::from_utf8(bytes).map_err(|_| "an attribute is not UTF-8 text")?)
}
