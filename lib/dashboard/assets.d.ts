export const markup: string;
export const style: string;
export const script: string;
