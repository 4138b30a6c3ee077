//! From a path or reference in the recipe to its files. Whatever is read is checked against the hash in the cache key.

use super::Request;
use super::content::{Content, Slice, Spool};
use super::stream::{self, ImageFile};
use boardrig_core::parallel::joined;
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, text};
use boardrig_recipe::{Text, Words};
use boardrig_store::{Entry, Files, Item};
use std::collections::BTreeMap;
use std::io::{self, Read};

pub struct Inputs<'a> {
    pub request: &'a Request<'a>,
    pub ctx: &'a TaskContext,
    pub spool: Spool,
    names: BTreeMap<String, Text>,
}

pub enum Input<'a> {
    /// A file, and its own name.
    File(&'a str, &'a Item),
    /// What a folder holds, by relative path.
    Folder(Vec<(&'a str, &'a Item)>),
}

impl<'a> Inputs<'a> {
    pub fn new(request: &'a Request<'a>, ctx: &'a TaskContext) -> Result<Self> {
        Ok(Inputs { request, ctx, spool: Spool::new(request.scratch)?, names: request.recipe.inputs() })
    }

    pub fn cancel(&self) -> &'a Cancel {
        &self.ctx.cancel
    }

    fn name(&self, written: &Text) -> &str {
        let name = self.names.iter().find(|(_, text)| text.span == written.span && text.value == written.value);
        name.expect("`Image::inputs` lists every input").0
    }

    pub fn all(&self, written: &Text) -> &'a Files {
        &self.request.inputs[self.name(written)]
    }

    pub fn get(&self, written: &Text) -> Result<Input<'a>> {
        let name = self.name(written);
        let files = &self.request.inputs[name].0;
        let Words::One(top) = &self.request.words[name] else {
            let error = Error::failed(format!("`{}` stands for several cells of a matrix", written.value));
            return Err(error.at(&written.span).help("pick one, as in `NAME[axis=value]`"));
        };
        if let Some((name, item)) = files.get_key_value(top).filter(|(_, item)| item.entry != Entry::Folder) {
            return Ok(Input::File(name, item));
        }
        let prefix = if top.is_empty() { String::new() } else { format!("{top}/") };
        Ok(Input::Folder(files.iter().filter_map(|(path, item)| Some((path.strip_prefix(&prefix)?, item))).collect()))
    }

    /// The regular files of an input, which may be just one.
    pub fn files(&self, written: &Text) -> Result<Vec<(&'a str, &'a Item)>> {
        let mut files = match self.get(written)? {
            Input::File(name, item) => vec![(name, item)],
            Input::Folder(items) => items,
        };
        files.retain(|(_, item)| matches!(item.entry, Entry::File { .. }));
        Ok(files)
    }

    /// A file, or the only one among a recipe's outputs.
    pub fn file(&self, written: &Text) -> Result<&'a Item> {
        match self.files(written)?[..] {
            [(_, item)] => Ok(item),
            ref files => {
                let message =
                    format!("`{}` has {}, and one is needed", written.value, text::count(files.len(), "file"));
                let help =
                    format!("name one, as `NAME:FILE` or a path: {}", text::list(files.iter().map(|file| file.0)));
                Err(Error::failed(message).at(&written.span).help(help))
            }
        }
    }

    pub fn content(&self, written: &Text) -> Result<Content> {
        Ok(Content::of_item(self.file(written)?).expect("it is a regular file"))
    }

    /// A file's bytes as they are: a compressed kernel in a partition of its own must stay compressed.
    pub fn verbatim(&self, written: &Text) -> Result<Slice> {
        let (spool, reading) = (Spool::new(self.request.scratch)?, || format!("cannot read {}", written.value));
        read_checked(self.file(written)?, self.cancel(), |from| spool.into_image(from, self.cancel()).context(reading))
    }

    /// The image of a card or a partition, decompressed.
    pub fn image(&self, written: &Text) -> Result<Slice> {
        let (files, cancel) = (self.files(written)?, self.cancel());
        let name = stream::the_image(files.iter().map(|file| file.0).collect());
        let name = name.map_err(|error| error.during(&written.value).at(&written.span))?;
        let (_, item) = files.iter().find(|file| file.0 == name).expect("it is one of them");
        self.ctx.status(format!("reading {name}"));
        let mut file = ImageFile::open(&item.from)?;
        file.name = written.value.clone();
        let spool = Spool::new(self.request.scratch)?;
        let image = file.read(|from| spool.into_image(from, cancel).context(|| format!("cannot read {}", file.name)));
        // A zip archive cannot be read as a stream, so the check comes afterwards.
        item.write_to(io::sink(), cancel)?;
        image.map_err(|error| error.at(&written.span))
    }
}

/// Lets `consume` read a file while another thread checks its hash.
pub fn read_checked<T>(item: &Item, cancel: &Cancel, consume: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
    let (mut reader, writer) = io::pipe().context(|| "cannot make a pipe")?;
    std::thread::scope(|scope| {
        let feeder = scope.spawn(|| item.write_to(writer, cancel));
        let result = consume(&mut reader);
        let drained = io::copy(&mut reader, &mut io::sink()).context(|| "cannot read from a pipe");
        drop(reader);
        joined(feeder).and(drained).and(result)
    })
}
