//! Makes values of any type that serde can read, until each variant of each enum within it has
//! been used. Neighbouring fields get different values, so that swapping two shows.

use std::{any::type_name, collections::BTreeSet};

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor, value::Error,
};

const MAX_TRIES: usize = 1_000_000;

/// Each value comes with the variants, as `Enum::Variant`, that no earlier one had.
pub(super) fn every_variant<T: DeserializeOwned>() -> Vec<(Vec<String>, T)> {
    sample().0
}

/// The path of each struct and enum within `T`, with each of its fields and variants.
pub(super) fn every_member<T: DeserializeOwned>() -> BTreeSet<Variant> {
    sample::<T>().1
}

fn sample<T: DeserializeOwned>() -> (Vec<(Vec<String>, T)>, BTreeSet<Variant>) {
    let mut sampler = Sampler {
        random: fastrand::Rng::with_seed(1),
        count: 0,
        known: BTreeSet::new(),
        used: BTreeSet::new(),
        fresh: Vec::new(),
        members: BTreeSet::new(),
    };
    let mut samples = Vec::new();
    for _ in 0..MAX_TRIES {
        sampler.count = 0;
        let value = T::deserialize(&mut sampler).expect("the type takes the sampler's values");
        if samples.is_empty() || !sampler.fresh.is_empty() {
            samples.push((std::mem::take(&mut sampler.fresh), value));
        }
        if sampler.used.len() == sampler.known.len() {
            return (samples, sampler.members);
        }
    }
    panic!(
        "never reached {:?}",
        sampler.known.difference(&sampler.used)
    );
}

type Variant = (&'static str, &'static str);

struct Sampler {
    random: fastrand::Rng,
    count: u8,
    known: BTreeSet<Variant>,
    used: BTreeSet<Variant>,
    fresh: Vec<String>,
    members: BTreeSet<Variant>,
}

impl Sampler {
    fn note<T>(&mut self, members: &[&'static str]) {
        (self.members).extend(members.iter().map(|&member| (type_name::<T>(), member)));
    }

    /// From 1 to 100, which suits a priority.
    fn next(&mut self) -> u8 {
        self.count = self.count % 100 + 1;
        self.count
    }

    /// It suits a name and an XID.
    fn text(&mut self) -> String {
        format!("{}:0a:0b", self.next())
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident $type:ty = $offset:literal;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.next() as $type + $offset)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Sampler {
    type Error = Error;

    // Wide numbers take two bytes, so that none can pass for a narrow one.
    numbers! {
        deserialize_u8 visit_u8 u8 = 0;
        deserialize_u16 visit_u16 u16 = 300;
        deserialize_u32 visit_u32 u32 = 300;
        deserialize_u64 visit_u64 u64 = 300;
        deserialize_u128 visit_u128 u128 = 300;
        deserialize_i8 visit_i8 i8 = 0;
        deserialize_i16 visit_i16 i16 = -300;
        deserialize_i32 visit_i32 i32 = -300;
        deserialize_i64 visit_i64 i64 = 0;
        deserialize_i128 visit_i128 i128 = -300;
        deserialize_f32 visit_f32 f32 = 0.5;
        deserialize_f64 visit_f64 f64 = 0.5;
    }

    serde::forward_to_deserialize_any! { char str string identifier ignored_any }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.text())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.next().is_multiple_of(2))
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_byte_buf(vec![self.next(), 255])
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.note::<V::Value>(&["0"]);
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(1, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(self, len))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.note::<V::Value>(&["0"]);
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Items(self, 1))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.note::<V::Value>(fields);
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.note::<V::Value>(variants);
        let all = variants.iter().map(|&variant| (name, variant));
        self.known.extend(all.clone());
        let unused = all
            .clone()
            .position(|variant| !self.used.contains(&variant));
        let index = unused.unwrap_or_else(|| self.random.usize(..variants.len()));
        if self.used.insert((name, variants[index])) {
            self.fresh.push(format!("{name}::{}", variants[index]));
        }
        visitor.visit_enum(Chosen(self, index))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// With how many are left.
struct Items<'a>(&'a mut Sampler, usize);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.1.checked_sub(1) else {
            return Ok(None);
        };
        self.1 = left;
        seed.deserialize(&mut *self.0).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.0)
    }
}

/// With the variant's index.
struct Chosen<'a>(&'a mut Sampler, usize);

impl<'de> de::EnumAccess<'de> for Chosen<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        let variant = seed.deserialize(IntoDeserializer::<Error>::into_deserializer(self.1))?;
        Ok((variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for Chosen<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_struct("", fields, visitor)
    }
}
