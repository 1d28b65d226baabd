export const least = (first: bigint, second: bigint): bigint => (first < second ? first : second);
export const greatest = (first: bigint, second: bigint): bigint => (first > second ? first : second);
