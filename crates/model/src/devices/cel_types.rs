//! The types that Kubernetes adds to CEL for device selectors: quantities, semantic versions, and maps by domain.

use std::any::Any;
use std::cmp::Ordering;

use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelDouble, CelInt, CelMap, CelString, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};
use roadstead_api::quantity::Quantity;

/// Declares a type whose values are parsed from text and compared with each other.
macro_rules! comparable {
    ($name:ident($inner:ty), $constructor:literal, $test:literal, $compare:path) => {
        #[derive(Clone, Debug)]
        pub struct $name(pub $inner);

        impl StaticVal for $name {}

        impl Val for $name {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                static TYPE: Type = Type::new_unspecified_type($constructor);
                &TYPE
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref::<Self>().is_some_and(|other| $compare(&self.0, &other.0).is_eq())
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }

        impl $name {
            fn declare(env: &mut Env) -> Result<(), DeclarationError> {
                fn parse(text: &CelString<'_>) -> Result<$name, ExecutionError> {
                    let parsed = text.inner().parse();
                    parsed.map($name).map_err(|error| ExecutionError::function_error($constructor, error))
                }
                fn is_valid(text: &CelString<'_>) -> CelBool {
                    parse(text).is_ok().into()
                }
                fn compare_to(this: &$name, other: &$name) -> CelInt {
                    ($compare(&this.0, &other.0) as i64).into()
                }
                fn is_greater_than(this: &$name, other: &$name) -> CelBool {
                    ($compare(&this.0, &other.0) == Ordering::Greater).into()
                }
                fn is_less_than(this: &$name, other: &$name) -> CelBool {
                    is_greater_than(other, this)
                }
                add_overload!(env, fn parse: (CelString) -> Result<$name>, name = $constructor)?;
                add_overload!(env, fn is_valid: (CelString) -> CelBool, name = $test)?;
                add_member_overload!(env, fn compare_to: ($name, $name) -> CelInt)?;
                add_member_overload!(env, fn is_greater_than: ($name, $name) -> CelBool)?;
                add_member_overload!(env, fn is_less_than: ($name, $name) -> CelBool)
            }
        }
    };
}

comparable!(CelQuantity(Quantity), "quantity", "isQuantity", Quantity::cmp);
comparable!(CelVersion(semver::Version), "semver", "isSemver", semver::Version::cmp_precedence);

pub fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    CelQuantity::declare(env)?;
    add_member_overload!(env, fn is_integer: (CelQuantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (CelQuantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (CelQuantity) -> CelDouble)?;
    add_member_overload!(env, fn add: (CelQuantity, CelQuantity) -> CelQuantity)?;
    add_member_overload!(env, fn sub: (CelQuantity, CelQuantity) -> CelQuantity)?;
    CelVersion::declare(env)?;
    add_member_overload!(env, fn major: (CelVersion) -> CelInt)?;
    add_member_overload!(env, fn minor: (CelVersion) -> CelInt)?;
    add_member_overload!(env, fn patch: (CelVersion) -> CelInt)
}

fn is_integer(this: &CelQuantity) -> CelBool {
    as_integer(this).is_ok().into()
}

fn as_integer(CelQuantity(amount): &CelQuantity) -> Result<CelInt, ExecutionError> {
    let whole = Some(amount.ceil_units()).filter(|units| Quantity::from_units(*units) == *amount);
    let whole = whole.and_then(|units| i64::try_from(units).ok());
    whole.map(CelInt::from).ok_or_else(|| ExecutionError::function_error("asInteger", "it has a fraction"))
}

fn as_approximate_float(this: &CelQuantity) -> CelDouble {
    this.0.to_f64().into()
}

fn add(this: &CelQuantity, other: &CelQuantity) -> CelQuantity {
    CelQuantity(this.0 + other.0)
}

fn sub(this: &CelQuantity, other: &CelQuantity) -> CelQuantity {
    CelQuantity(this.0 + other.0 * Quantity::from_units(-1))
}

fn major(this: &CelVersion) -> CelInt {
    this.0.major.cast_signed().into()
}

fn minor(this: &CelVersion) -> CelInt {
    this.0.minor.cast_signed().into()
}

fn patch(this: &CelVersion) -> CelInt {
    this.0.patch.cast_signed().into()
}

/// `device.attributes` or `device.capacity`. A domain in which the device has nothing reads as an empty map.
#[derive(Clone, Debug)]
pub struct ByDomain(pub CelMap<'static>);

impl Val for ByDomain {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        CelMap::cel_type()
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&self.0)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> {
        Some(self)
    }

    fn into_indexer<'v>(self: Box<Self>) -> Option<Box<dyn Indexer + 'v>> {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)> {
        Some(&self.0)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&self.0)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Indexer for ByDomain {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Indexer::get(&self.0, domain).unwrap_or_else(|_| CowVal::owned(CelMap::default())))
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Box::new(self.0).steal(domain).unwrap_or_else(|_| Box::new(CelMap::default())))
    }
}
