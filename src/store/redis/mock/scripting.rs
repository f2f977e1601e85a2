//! Lua 5.1, with as much of the libraries that Valkey adds to it as our scripts use.

use bytes::{Buf, BufMut};
use mlua::{BString, Either, Function, Lua, Variadic};

use crate::algorithm::Micros;

pub(crate) struct Server {
    lua: Lua,
    /// What `server.lua` returns.
    execute: Function,
}

impl Server {
    pub(crate) fn new(shards: u8) -> mlua::Result<Self> {
        let lua = Lua::new();
        let helpers = (
            lua.create_function(pack)?,
            lua.create_function(unpack)?,
            lua.create_function(pack_message)?,
            lua.create_function(unpack_message)?,
            lua.create_function(|_, text: String| {
                Ok(redis::Script::new(&text).get_hash().to_owned())
            })?,
            shards,
        );
        let execute = lua.load(include_str!("server.lua")).set_name("server.lua").call(helpers)?;
        Ok(Self { lua, execute })
    }

    /// Returns the reply as it goes over the wire.
    pub(crate) fn run(&self, command: &[Vec<u8>], now: Micros) -> mlua::Result<Vec<u8>> {
        let words = command.iter().map(|word| self.lua.create_string(word));
        let words = self.lua.create_sequence_from(words.collect::<mlua::Result<Vec<_>>>()?)?;
        Ok(self.execute.call::<BString>((words, now as f64))?.into())
    }
}

/// The letters of a `struct` format that is little-endian, and whose integers have four bytes.
fn fields(format: &[u8]) -> impl Iterator<Item = char> {
    format.iter().map(|&byte| char::from(byte)).filter(|letter| !matches!(letter, '<' | '4'))
}

/// `struct.pack`
fn pack(_: &Lua, (format, numbers): (BString, Variadic<f64>)) -> mlua::Result<BString> {
    let mut packed = Vec::new();
    for (at, field) in fields(&format).enumerate() {
        match field {
            'B' => packed.put_u8(numbers[at] as u8),
            'd' => packed.put_f64_le(numbers[at]),
            _ => panic!("the mock cannot pack {field}"),
        }
    }
    Ok(packed.into())
}

/// `struct.unpack`, which returns the numbers and then the position after them.
fn unpack(
    _: &Lua,
    (format, packed, from): (BString, BString, Option<usize>),
) -> mlua::Result<Variadic<f64>> {
    let mut rest = &packed.as_slice()[from.unwrap_or(1) - 1..];
    let read = |field| match field {
        'B' => rest.get_u8().into(),
        'i' => rest.get_i32_le().into(),
        'I' => rest.get_u32_le().into(),
        'd' => rest.get_f64_le(),
        _ => panic!("the mock cannot unpack {field}"),
    };
    let mut numbers: Variadic<f64> = fields(&format).map(read).collect();
    numbers.push((packed.len() - rest.len() + 1) as f64);
    Ok(numbers)
}

/// `cmsgpack.pack`, for an array of strings and booleans.
fn pack_message(_: &Lua, values: Vec<Either<mlua::LuaString, bool>>) -> mlua::Result<BString> {
    let mut packed = Vec::new();
    rmp::encode::write_array_len(&mut packed, values.len() as u32).unwrap();
    for value in values {
        match value {
            Either::Right(flag) => rmp::encode::write_bool(&mut packed, flag).unwrap(),
            Either::Left(text) => {
                let text = text.as_bytes();
                rmp::encode::write_str_len(&mut packed, text.len() as u32).unwrap();
                packed.extend(text.iter());
            }
        }
    }
    Ok(packed.into())
}

/// `cmsgpack.unpack`, for an array of whole numbers.
fn unpack_message(_: &Lua, packed: BString) -> mlua::Result<Vec<u32>> {
    let mut rest = packed.as_slice();
    let length = rmp::decode::read_array_len(&mut rest).unwrap();
    Ok((0..length).map(|_| rmp::decode::read_int(&mut rest).unwrap()).collect())
}
