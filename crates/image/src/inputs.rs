//! Finds the files behind a path or reference in the recipe.
//!
//! Each method gives an input in the form that its caller needs: a folder, one file, or a decompressed image. Whatever
//! is read is checked against the hash in the cache key, so an input that changes during the build is an error.

use super::content::{Content, Slice, Spool};
use super::image_file::{ImageFile, pick_image};
use super::in_place::InPlace;
use super::{Request, Wanted};
use boardrig_core::parallel::joined;
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, text};
use boardrig_recipe::{Text, Words};
use boardrig_store::{Entry, Files, Item};
use std::collections::BTreeMap;
use std::io::{self, Read};

/// The inputs of one build, with the context and the spool that reading them takes.
pub struct Inputs<'a> {
    pub request: &'a Request<'a>,
    pub ctx: &'a TaskContext,
    pub spool: Spool,
    names: BTreeMap<String, Text>,
    in_place: InPlace,
}

/// What a path or reference stands for.
pub enum Input<'a> {
    /// A file, and its own name.
    File(&'a str, &'a Item),
    /// What a folder holds, by relative path.
    Folder(Vec<(&'a str, &'a Item)>),
}

impl<'a> Inputs<'a> {
    /// Makes the spool in the request's scratch folder.
    pub fn new(request: &'a Request<'a>, ctx: &'a TaskContext) -> Result<Self> {
        Ok(Inputs {
            request,
            ctx,
            spool: Spool::new(request.scratch)?,
            names: request.recipe.inputs(),
            in_place: InPlace::default(),
        })
    }

    fn name(&self, written: &Text) -> &str {
        let name = self.names.iter().find(|(_, text)| text.span == written.span && text.value == written.value);
        name.expect("`Image::inputs` lists every input").0
    }

    /// Every file of an input, whatever its shape.
    pub fn all(&self, written: &Text) -> &'a Files {
        &self.request.inputs[self.name(written)]
    }

    /// What an input asks for, if it is a `debian` source.
    pub fn wanted(&self, written: &Text) -> Option<&'a Wanted> {
        self.request.wanted.get(self.name(written))
    }

    /// An input as one file or as a folder.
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
        let files = self.files(written)?;
        let [(_, item)] = files[..] else {
            let message = format!("`{}` has {}, and one is needed", written.value, text::count(files.len(), "file"));
            let help = format!("name one, as `NAME:FILE` or a path: {}", text::list(files.iter().map(|file| file.0)));
            return Err(Error::failed(message).at(&written.span).help(help));
        };
        Ok(item)
    }

    /// The bytes of an input that is one file.
    pub fn content(&self, written: &Text) -> Result<Content> {
        Ok(Content::of_item(self.file(written)?).expect("it is a regular file"))
    }

    /// A file's bytes as they are, for a place outside the partitions.
    pub fn raw(&self, written: &Text) -> Result<Slice> {
        let item = self.file(written)?;
        let file = ImageFile::open_payload(&item.from, &written.value).map_err(|error| error.at(&written.span))?;
        self.in_place.add(item, file.file)
    }

    /// What a partition holds if its filesystem is not stated. The image of a partition is unwrapped, but any other file
    /// is taken as it is: a compressed kernel must stay compressed.
    pub fn verbatim(&self, written: &Text) -> Result<Slice> {
        let item = self.file(written)?;
        let read = ImageFile::open_payload(&item.from, &written.value).and_then(|file| {
            if file.wraps_partition(self.request.scratch, &self.ctx.cancel)? {
                return self.unwrap(item, file);
            }
            self.in_place.add(item, file.file)
        });
        read.map_err(|error| error.at(&written.span))
    }

    /// The image of a card or a partition, out of its wrappers.
    pub fn image(&self, written: &Text) -> Result<Slice> {
        let files = self.files(written)?;
        let name = pick_image(files.iter().map(|file| file.0).collect());
        let name = name.map_err(|error| error.during(&written.value).at(&written.span))?;
        let (_, item) = files.iter().find(|file| file.0 == name).expect("it is one of them");
        let read = ImageFile::open_as(&item.from, &written.value).and_then(|file| match file.plain_size {
            Some(_) => self.in_place.add(item, file.file),
            None => self.unwrap(item, file),
        });
        read.map_err(|error| error.at(&written.span))
    }

    fn unwrap(&self, item: &Item, file: ImageFile) -> Result<Slice> {
        self.ctx.status(format!("unpacking {}", file.name));
        self.in_place.add(item, file.file.try_clone().context(|| file.cannot_read())?)?;
        let image = file.unpack(self.request.scratch, &self.ctx.cancel);
        if image.is_err() {
            // A file that has changed, or a damaged one in the store, is the better explanation.
            self.finish()?;
        }
        image
    }

    /// Fails if an image that was read in place has changed. A build calls it when it has read everything.
    pub fn finish(&self) -> Result<()> {
        self.in_place.check(self.request.store, &self.ctx.cancel)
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
